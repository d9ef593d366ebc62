"""Collects metrics in a handler's tests."""

from flambeau.metrics.store import MetricsStore

__all__ = ["MetricsStore"]
