"""The built-in `image_segmenter`."""

from flambeau.handlers.image_segmenter import ImageSegmenter

__all__ = ["ImageSegmenter"]
