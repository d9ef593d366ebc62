"""The built-in `densenet_handler`."""

import logging

from flambeau.handlers.saved_tensors import DenseNetHandler
from flambeau.loading.classes import list_classes_from_module

__all__ = ["DenseNetHandler", "list_classes_from_module", "logger"]

logger = logging.getLogger(__name__)
