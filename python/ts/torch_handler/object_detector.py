"""The built-in `object_detector`."""

from flambeau.handlers.object_detector import ObjectDetector

__all__ = ["ObjectDetector"]
