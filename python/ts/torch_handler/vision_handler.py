"""The base of handlers whose requests are images."""

from flambeau.handlers.base import BaseHandler
from flambeau.handlers.timer import timed
from flambeau.handlers.vision import VisionHandler

__all__ = ["BaseHandler", "VisionHandler", "timed"]
