"""A metric's definition, as `context.metrics.get_metric` returns it."""

import logging

from flambeau.metrics.cache import CachedMetric
from flambeau.metrics.sample import Dimension, MetricTypes

__all__ = ["CachingMetric", "Dimension", "MetricAbstract", "MetricTypes", "logger"]

logger = logging.getLogger(__name__)
CachingMetric = MetricAbstract = CachedMetric
