"""Streaming, and importing a class by name."""

from flambeau.context import Context
from flambeau.handlers.streaming import send_intermediate_predict_response
from flambeau.loading.classes import import_class

__all__ = ["Context", "import_class", "send_intermediate_predict_response"]
