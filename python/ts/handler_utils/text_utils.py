"""Splits text into tokens and n-grams."""

from flambeau.handlers.english import get_tokenizer, ngrams_iterator

__all__ = ["get_tokenizer", "ngrams_iterator"]
