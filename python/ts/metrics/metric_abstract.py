"""Another name for the one class of a metric's definition."""

from flambeau.metrics.sample import MetricTypes, Units
from ts.metrics.caching_metric import MetricAbstract
from ts.metrics.unit import MetricUnit

__all__ = ["MetricAbstract", "MetricTypes", "MetricUnit", "Units"]
