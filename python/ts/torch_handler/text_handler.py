"""The base of handlers whose requests are English text."""

import logging

from flambeau.handlers.base import BaseHandler
from flambeau.handlers.english import (
    CLEANUP_REGEX,
    CONTRACTION_MAP,
    CONTRACTIONS_PATTERN,
    get_tokenizer,
)
from flambeau.handlers.text import TextHandler

__all__ = [
    "CLEANUP_REGEX",
    "CONTRACTIONS_PATTERN",
    "CONTRACTION_MAP",
    "BaseHandler",
    "TextHandler",
    "get_tokenizer",
    "logger",
]


logger = logging.getLogger(__name__)
