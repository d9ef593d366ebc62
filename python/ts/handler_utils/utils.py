"""Streaming, and importing a class by name."""

from flambeau.classes import import_class
from flambeau.handlers.streaming import send_intermediate_predict_response

__all__ = ["import_class", "send_intermediate_predict_response"]
