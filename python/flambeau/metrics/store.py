"""A stand-in for `context.metrics` that keeps the values, for tests of a handler."""

from __future__ import annotations

from flambeau.metrics.recorder import Recorder
from flambeau.metrics.sample import Dimension, Metric, MetricTypes


class MetricsStore(Recorder):
    """Collects every value in `store`, and reports none."""

    def __init__(self, request_ids: object, model_name: str) -> None:
        super().__init__(model_name)
        self.request_ids = request_ids
        self.store: list[Metric] = []

    def _request_ids(self) -> object:
        return self.request_ids

    def _record(
        self,
        name: str,
        value: float,
        unit: str | None,
        dimensions: list[Dimension],
        request_id: str | None,
        metric_type: MetricTypes,
    ) -> None:
        self.store.append(Metric(name, value, unit, dimensions, request_id, metric_type.value))
