"""Runs a handler's stages side by side on slices of a batch."""

from flambeau.handlers.micro_batching import STAGES, MicroBatching
from flambeau.loading.compiling import is_installed

__all__ = ["HANDLER_METHODS", "PROFILER_AVAILABLE", "MicroBatching"]


HANDLER_METHODS = list(STAGES)
PROFILER_AVAILABLE = is_installed("torch")
