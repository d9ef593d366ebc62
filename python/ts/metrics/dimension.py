"""A label on a metric."""

from flambeau.metrics.sample import Dimension

__all__ = ["Dimension"]
