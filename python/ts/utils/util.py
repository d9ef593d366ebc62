"""Helpers for handlers."""

from flambeau.classes import list_classes_from_module
from flambeau.errors import PredictionException
from flambeau.handlers.labels import load_label_mapping, map_class_to_label
from flambeau.model_files import get_yaml_config

__all__ = [
    "PredictionException",
    "get_yaml_config",
    "list_classes_from_module",
    "load_label_mapping",
    "map_class_to_label",
]
