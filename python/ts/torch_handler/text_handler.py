"""The base of handlers whose requests are English text."""

from flambeau.handlers.base import BaseHandler
from flambeau.handlers.text import TextHandler

__all__ = ["BaseHandler", "TextHandler"]
