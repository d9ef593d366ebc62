"""The built-in `image_classifier`."""

from flambeau.handlers.image_classifier import ImageClassifier
from flambeau.handlers.labels import map_class_to_label
from flambeau.handlers.timer import timed
from flambeau.handlers.vision import VisionHandler

__all__ = ["ImageClassifier", "VisionHandler", "map_class_to_label", "timed"]
