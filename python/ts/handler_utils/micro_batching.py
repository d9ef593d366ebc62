"""Runs a handler's stages side by side on slices of a batch."""

from flambeau.handlers.micro_batching import MicroBatching

__all__ = ["MicroBatching"]
