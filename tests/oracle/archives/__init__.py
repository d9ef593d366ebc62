"""Archives in the styles that TorchServe's users write, each with requests to send it."""
