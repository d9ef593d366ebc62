"""The built-in `text_classifier`."""

import logging

from flambeau.handlers.english import ngrams_iterator
from flambeau.handlers.labels import map_class_to_label
from flambeau.handlers.text import TextHandler
from flambeau.handlers.text_classifier import TextClassifier

__all__ = ["TextClassifier", "TextHandler", "logger", "map_class_to_label", "ngrams_iterator"]


logger = logging.getLogger(__name__)
