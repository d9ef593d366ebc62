"""Flambeau's Python side: the worker, the built-in handlers and the archiver."""

__version__ = "0.1.0"

#: The TorchServe release whose interfaces Flambeau provides. Handlers and manifests see this one.
TORCHSERVE_VERSION = "0.12.0"
