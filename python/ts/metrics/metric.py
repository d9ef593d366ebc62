"""One reported value."""

from flambeau.metrics.sample import Metric, MetricTypes, Units
from ts.metrics.caching_metric import CachingMetric
from ts.metrics.unit import MetricUnit

__all__ = ["CachingMetric", "Metric", "MetricTypes", "MetricUnit", "Units"]
