"""Writes metrics as JSON."""

import json
from typing import Any

from flambeau.metrics.sample import Dimension, Metric

__all__ = ["Dimension", "Metric", "MetricEncoder"]


class MetricEncoder(json.JSONEncoder):
    def default(self, obj: Any) -> Any:
        return obj.to_dict() if isinstance(obj, (Metric, Dimension)) else super().default(obj)
