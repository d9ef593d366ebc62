"""Counter, gauge or histogram."""

from flambeau.metrics.sample import MetricTypes

__all__ = ["MetricTypes"]
