"""The older name of the streaming helper."""

from flambeau.handlers.streaming import send_intermediate_predict_response

__all__ = ["send_intermediate_predict_response"]
