"""One reported value."""

from flambeau.metrics.sample import Metric

__all__ = ["Metric"]
