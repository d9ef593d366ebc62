"""The built-in `text_classifier`."""

from flambeau.handlers.text_classifier import TextClassifier

__all__ = ["TextClassifier"]
