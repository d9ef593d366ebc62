"""Where this process's metrics go: to the log, unless a worker sends them to its server."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable

from flambeau.metrics.sample import Metric, MetricTypes

logger = logging.getLogger(__name__)


def log_metric(metric: Metric) -> None:
    logger.info("[METRICS]%s", metric)


# The sink is global, as logging is, because handlers call `emit_metrics` without a context.
_sink: Callable[[Metric], None] = log_metric


def set_sink(sink: Callable[[Metric], None]) -> None:
    """`sink` is called from any thread, and only with finite values."""
    global _sink
    _sink = sink


def emit(metric: Metric) -> None:
    """Report one value. A bad one is logged and dropped: a metric never fails a request."""
    try:
        value = float(metric.value)
    except (TypeError, ValueError, OverflowError, RuntimeError):  # A tensor raises RuntimeError.
        value = math.nan
    if not math.isfinite(value):
        logger.warning("Dropped metric %s: its value is not a finite number", metric.name)
    elif value < 0 and metric.metric_method == MetricTypes.COUNTER.value:
        logger.warning("Dropped metric %s: a counter cannot go down", metric.name)
    else:
        _sink(metric)


def emit_metrics(metrics: Iterable[Metric] | None) -> None:
    """Report what a `MetricsStore` has collected."""
    for metric in metrics or ():
        emit(metric)
