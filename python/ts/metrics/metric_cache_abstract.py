"""Another name for the one class that reads a metrics file."""

from flambeau.metrics.sample import Dimension, MetricTypes
from ts.metrics import metric_cache_errors as merrors
from ts.metrics.caching_metric import MetricAbstract
from ts.metrics.metric_cache_yaml_impl import MetricCacheAbstract

__all__ = ["Dimension", "MetricAbstract", "MetricCacheAbstract", "MetricTypes", "merrors"]
