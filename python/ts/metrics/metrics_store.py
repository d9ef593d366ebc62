"""Collects metrics in a handler's tests."""

from flambeau.metrics.sample import Dimension, Metric
from flambeau.metrics.store import MetricsStore

__all__ = ["Dimension", "Metric", "MetricsStore"]
