"""The base of handlers that were written for DALI's default pipeline."""

from flambeau.handlers.base import BaseHandler
from flambeau.handlers.dali import DALIHandler
from flambeau.handlers.timer import timed

__all__ = ["BaseHandler", "DALIHandler", "timed"]
