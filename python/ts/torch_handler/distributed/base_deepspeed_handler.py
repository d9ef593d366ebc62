"""The base of handlers that run their model with DeepSpeed."""

from flambeau.handlers.base import BaseHandler
from flambeau.handlers.deepspeed import BaseDeepSpeedHandler
from ts.context import Context

__all__ = ["BaseDeepSpeedHandler", "BaseHandler", "Context"]
