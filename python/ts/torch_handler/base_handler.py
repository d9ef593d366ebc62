"""The handler that most others extend."""

from flambeau.handlers.base import BaseHandler, logger

__all__ = ["BaseHandler", "logger"]
