"""`context.metrics` in a worker. It holds the model's metric definitions, and stores no values."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from typing import Any, Protocol

from flambeau.metrics.errors import MetricsCacheKeyError, MetricsCacheTypeError
from flambeau.metrics.recorder import Dimensions, Recorder
from flambeau.metrics.sample import Dimension, Metric, MetricTypes, long_unit
from flambeau.metrics.sink import emit

logger = logging.getLogger(__name__)


class _Context(Protocol):
    """What the metrics need of a handler's context."""

    model_name: str

    @property
    def request_ids(self) -> object: ...


class CachedMetric:
    """A definition, which fixes a metric's unit and the names of its dimensions."""

    def __init__(
        self,
        metric_name: str,
        unit: str | None,
        dimension_names: list[str] | None = None,
        metric_type: MetricTypes = MetricTypes.COUNTER,
    ) -> None:
        self.metric_name = metric_name
        self.unit = long_unit(unit)
        self.dimension_names = dimension_names or []
        self.metric_type = metric_type

    def add_or_update(
        self,
        value: float,
        dimension_values: Sequence[Any] | None = None,
        request_id: str | None = "",
    ) -> None:
        """Report `value`. Dimension values are matched to the names by position."""
        names, values = self.dimension_names, dimension_values or ()
        if len(values) != len(names):
            logger.warning(
                "Dropped metric %s: got %d values for the dimensions %s",
                self.metric_name,
                len(values),
                names,
            )
            return
        dimensions = map(Dimension, names, values)
        kind = self.metric_type.value
        emit(Metric(self.metric_name, value, self.unit, dimensions, request_id, kind))

    def update(self, value: float, request_id: str = "", dimensions: Dimensions = None) -> None:
        """Report `value`, and take the dimension names from `dimensions` from now on."""
        given = list(dimensions or ())
        self.dimension_names = [dimension.name for dimension in given]
        self.add_or_update(value, [dimension.value for dimension in given], request_id)


class MetricsCache(Recorder):
    """Holds metric definitions by type and name. A metric's first use defines it if need be."""

    def __init__(self, context: _Context) -> None:
        super().__init__(context.model_name)
        self.store: list[Metric] = []  # Older handlers pass this to `emit_metrics`.
        self._context = context
        self._metrics: dict[tuple[MetricTypes, str], CachedMetric] = {}
        self._load_id: str | None = None

    def for_context(self, context: _Context) -> MetricsCache:
        """The same definitions, reporting with the request ids of `context`."""
        twin = copy.copy(self)
        twin._context = context
        return twin

    def add_metric_to_cache(
        self,
        metric_name: str,
        unit: str | None,
        dimension_names: Sequence[str] | None = None,
        metric_type: MetricTypes = MetricTypes.COUNTER,
    ) -> CachedMetric:
        """Define a metric, or replace its definition. Reports nothing."""
        _check_type("metric_name", metric_name, str)
        _check_type("unit", unit or "", str)
        _check_type("dimension_names", dimension_names or [], list, tuple)
        _check_type("metric_type", metric_type, MetricTypes)
        names = list(dimension_names or ())
        for name in names:
            _check_type("each dimension name", name, str)
        metric = CachedMetric(metric_name, unit, names, metric_type)
        self._metrics[metric_type, metric_name] = metric
        return metric

    def get_metric(
        self, metric_name: str, metric_type: MetricTypes = MetricTypes.COUNTER
    ) -> CachedMetric:
        _check_type("metric_type", metric_type, MetricTypes)
        metric = self._metrics.get((metric_type, metric_name))
        if metric is None:
            raise MetricsCacheKeyError(f"there is no {metric_type.value} named {metric_name}")
        return metric

    def cache_keys(self) -> list[str]:
        """Each defined metric, as `type:name`."""
        return [f"{kind.value}:{name}" for kind, name in self._metrics]

    def _request_ids(self) -> object:
        if self._context.request_ids is not None:
            return self._context.request_ids
        if self._load_id is None:
            import uuid  # Slow to import, and few handlers report anything while they load.

            self._load_id = str(uuid.uuid4())
        return self._load_id

    def _record(
        self,
        name: str,
        value: float,
        unit: str | None,
        dimensions: list[Dimension],
        request_id: str | None,
        metric_type: MetricTypes,
    ) -> None:
        metric = self._metrics.get((metric_type, name))
        if metric is None:
            names = [dimension.name for dimension in dimensions]
            metric = self.add_metric_to_cache(name, unit, names, metric_type)
        metric.add_or_update(value, [dimension.value for dimension in dimensions], request_id)


def _check_type(argument: str, value: object, *types: type) -> None:
    if not isinstance(value, types):
        raise MetricsCacheTypeError(
            f"{argument} must be a {types[0].__name__}, not a {type(value).__name__}"
        )
