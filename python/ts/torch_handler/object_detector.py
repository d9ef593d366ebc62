"""The built-in `object_detector`."""

from flambeau.handlers.labels import map_class_to_label
from flambeau.handlers.object_detector import ObjectDetector
from flambeau.handlers.vision import VisionHandler

__all__ = ["ObjectDetector", "VisionHandler", "map_class_to_label"]
