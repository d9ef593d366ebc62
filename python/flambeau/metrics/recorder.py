"""The six calls with which a handler reports a value."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping
from typing import Optional

from flambeau.metrics.errors import MetricsCacheValueError
from flambeau.metrics.sample import Dimension, MetricTypes

Dimensions = Optional[Iterable[Dimension]]


class Recorder(abc.ABC):
    """Adds the default dimensions and the request ids. Subclasses decide where values go.

    `idx` names one request of the batch. Without it, a value belongs to all of them.
    """

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name

    @abc.abstractmethod
    def _request_ids(self) -> object:
        """The batch's ids by position, or else a single id, or None."""

    @abc.abstractmethod
    def _record(
        self,
        name: str,
        value: float,
        unit: str | None,
        dimensions: list[Dimension],
        request_id: str | None,
        metric_type: MetricTypes,
    ) -> None: ...

    def add_metric(
        self,
        name: str,
        value: float,
        unit: str | None,
        idx: int | None = None,
        dimensions: Dimensions = None,
        metric_type: MetricTypes = MetricTypes.COUNTER,
    ) -> None:
        labels = _with_defaults(dimensions, ModelName=self.model_name, Level="Model")
        self._record(name, value, unit, labels, self._request_id(idx), metric_type)

    def add_counter(
        self, name: str, value: float, idx: int | None = None, dimensions: Dimensions = None
    ) -> None:
        self.add_metric(name, value, "count", idx, dimensions)

    def add_time(
        self,
        name: str,
        value: float,
        idx: int | None = None,
        unit: str = "ms",
        dimensions: Dimensions = None,
        metric_type: MetricTypes = MetricTypes.GAUGE,
    ) -> None:
        if unit not in ("ms", "s"):
            raise MetricsCacheValueError(f"the unit of a time is ms or s, not {unit!r}")
        self.add_metric(name, value, unit, idx, dimensions, metric_type)

    def add_size(
        self,
        name: str,
        value: float,
        idx: int | None = None,
        unit: str = "MB",
        dimensions: Dimensions = None,
        metric_type: MetricTypes = MetricTypes.GAUGE,
    ) -> None:
        if unit not in ("B", "kB", "MB", "GB"):
            raise ValueError(f"the unit of a size is B, kB, MB or GB, not {unit!r}")
        self.add_metric(name, value, unit, idx, dimensions, metric_type)

    def add_percent(
        self,
        name: str,
        value: float,
        idx: int | None = None,
        dimensions: Dimensions = None,
        metric_type: MetricTypes = MetricTypes.GAUGE,
    ) -> None:
        self.add_metric(name, value, "percent", idx, dimensions, metric_type)

    def add_error(self, name: str, value: float, dimensions: Dimensions = None) -> None:
        labels = _with_defaults(dimensions, Level="Error")
        self._record(name, value, "", labels, None, MetricTypes.COUNTER)

    def _request_id(self, idx: int | None) -> str | None:
        ids = self._request_ids()
        if not isinstance(ids, Mapping):
            return None if ids is None else str(ids)
        if idx in ids:
            return str(ids[idx])
        # Behind an envelope, several rows can have one request id.
        return ",".join(map(str, dict.fromkeys(ids.values())))


def _with_defaults(dimensions: Dimensions, **defaults: str) -> list[Dimension]:
    given = list(dimensions or ())
    for dimension in given:
        defaults.pop(dimension.name, None)
    return given + [Dimension(name, value) for name, value in defaults.items()]
