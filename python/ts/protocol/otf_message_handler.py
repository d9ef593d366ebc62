"""The older name of the streaming helper."""

from flambeau.handlers.deprecation import deprecated
from flambeau.handlers.streaming import send_intermediate_predict_response

__all__ = ["deprecated", "send_intermediate_predict_response"]
