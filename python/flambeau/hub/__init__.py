"""Fetch a Hugging Face model's files, and serve the model by its task."""
