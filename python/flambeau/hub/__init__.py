"""Serve a Hugging Face model by its task, with no handler of its own."""
