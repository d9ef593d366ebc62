"""The built-in `image_segmenter`."""

from flambeau.handlers.image_segmenter import ImageSegmenter
from flambeau.handlers.vision import VisionHandler

__all__ = ["ImageSegmenter", "VisionHandler"]
