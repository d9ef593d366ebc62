"""One reported value, and the names that describe it."""

from __future__ import annotations

import enum
import os
import time
from collections.abc import Iterable
from typing import Any

_LONG_UNITS = {
    "ms": "Milliseconds",
    "s": "Seconds",
    "percent": "Percent",
    "count": "Count",
    "B": "Bytes",
    "kB": "Kilobytes",
    "MB": "Megabytes",
    "GB": "Gigabytes",
}


def long_unit(unit: str | None) -> str:
    """Spell out a known abbreviation. Other units pass through."""
    return _LONG_UNITS.get(unit, unit) if unit else "unit"


class Units:
    """`units` maps each abbreviation to its unit."""

    def __init__(self) -> None:
        self.units = {unit: long_unit(unit) for unit in (*_LONG_UNITS, "", None)}


class MetricTypes(enum.Enum):
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"


class Dimension:
    """A label on a metric."""

    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        self.value = value

    def __str__(self) -> str:
        return f"{self.name}:{self.value}"

    def to_dict(self) -> dict[str, Any]:
        return {"Name": self.name, "Value": self.value}


class Metric:
    """One value. `metric_method` is the value of its `MetricTypes` member, when that is known."""

    def __init__(
        self,
        name: str,
        value: Any,
        unit: str | None,
        dimensions: Iterable[Dimension] | None,
        request_id: str | None = None,
        metric_method: str | None = None,
    ) -> None:
        self.name = name
        self.value = value
        self.unit = long_unit(unit)
        self.dimensions = list(dimensions or ())
        self.request_id = request_id
        self.metric_method = metric_method

    def update(self, value: Any) -> None:
        """Report `value` under this metric's name, unit and dimensions."""
        from flambeau.metrics.sink import emit  # That module imports this one.

        emit(
            Metric(
                self.name, value, self.unit, self.dimensions, self.request_id, self.metric_method
            )
        )

    def reset(self) -> None:
        self.update(0)

    def to_dict(self) -> dict[str, Any]:
        return {
            "MetricName": self.name,
            "Value": self.value,
            "Unit": self.unit,
            "Dimensions": self.dimensions,
            "Timestamp": int(time.time()),
            "HostName": os.uname().nodename,
            "RequestId": self.request_id,
        }

    def __str__(self) -> str:
        """The metric's log line, without its prefix."""
        dimensions = ",".join(map(str, self.dimensions))
        kind = f"|#type:{self.metric_method.upper()}" if self.metric_method else ""
        request = f",{self.request_id}" if self.request_id else ""
        return (
            f"{self.name}.{self.unit}:{self.value}|#{dimensions}{kind}"
            f"|#hostname:{os.uname().nodename},{int(time.time())}{request}"
        )
