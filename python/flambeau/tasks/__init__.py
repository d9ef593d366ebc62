"""The kinds of Hugging Face model that are served with no handler. `table` lists them."""
