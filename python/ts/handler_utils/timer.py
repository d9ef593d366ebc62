"""Times a handler's steps."""

from flambeau.handlers.timer import timed

__all__ = ["timed"]
