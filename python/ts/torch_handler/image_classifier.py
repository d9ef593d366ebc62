"""The built-in `image_classifier`."""

from flambeau.handlers.image_classifier import ImageClassifier

__all__ = ["ImageClassifier"]
