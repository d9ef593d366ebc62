"""Times a handler's stages."""

from flambeau.handlers.timer import timed

__all__ = ["timed"]
