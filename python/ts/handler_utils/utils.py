"""Streaming, and importing a class by name."""

from flambeau.handlers.streaming import send_intermediate_predict_response
from flambeau.loading.classes import import_class

__all__ = ["import_class", "send_intermediate_predict_response"]
