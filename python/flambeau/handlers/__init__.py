"""The built-in handlers. Users import them from `ts.torch_handler`."""
