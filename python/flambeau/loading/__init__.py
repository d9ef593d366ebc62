"""Load a model: choose its device, read its weights, and compile or speed it up."""
