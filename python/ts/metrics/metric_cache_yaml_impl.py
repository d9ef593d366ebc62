"""Metrics for a handler that runs with no server."""

import logging

from flambeau.metrics.sample import MetricTypes
from flambeau.metrics.yaml_cache import MetricsCacheYamlImpl
from ts.metrics import metric_cache_errors as merrors
from ts.metrics.caching_metric import CachingMetric

__all__ = [
    "CachingMetric",
    "MetricCacheAbstract",
    "MetricTypes",
    "MetricsCacheYamlImpl",
    "logger",
    "merrors",
]

logger = logging.getLogger(__name__)
MetricCacheAbstract = MetricsCacheYamlImpl
