"""Helpers for handlers."""

import logging

from flambeau.errors import PredictionException
from flambeau.files.model_files import get_yaml_config
from flambeau.handlers.deprecation import deprecated
from flambeau.handlers.english import CLEANUP_REGEX
from flambeau.handlers.labels import load_label_mapping, map_class_to_label
from flambeau.loading.classes import list_classes_from_module
from flambeau.loading.compiling import PT2Backend, check_valid_pt2_backend

__all__ = [
    "CLEANUP_REGEX",
    "PT2Backend",
    "PredictionException",
    "check_valid_pt2_backend",
    "deprecated",
    "get_yaml_config",
    "list_classes_from_module",
    "load_label_mapping",
    "logger",
    "map_class_to_label",
]


logger = logging.getLogger(__name__)
