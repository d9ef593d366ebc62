"""The base of handlers whose requests are images."""

from flambeau.handlers.vision import VisionHandler

__all__ = ["VisionHandler"]
