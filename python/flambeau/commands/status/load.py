"""Work out each model's load from the totals of two reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flambeau.commands.status.client import Report

_COUNTERS = ("answered", "failed", "refused", "batches", "batched")


def with_load(before: Report, after: Report) -> Report:
    """A copy of `after` in which each model has a `load`.

    The load is None if the two reports came from different runs of the server.
    """
    seconds = (after["uptimeMs"] - before["uptimeMs"]) / 1000
    comparable = seconds > 0 and before["host"] == after["host"]
    earlier = {(model["name"], model["version"]): _counts(model) for model in before["models"]}
    models = []
    for model in after["models"]:
        counts = _growth(earlier.get((model["name"], model["version"])), _counts(model))
        load = _load(counts, seconds, after["latencyBoundsMs"]) if comparable else None
        models.append({**model, "load": load})
    return {**after, "models": models}


def _counts(model: dict[str, Any]) -> list[int]:
    totals = model["totals"]
    return [*(totals[name] for name in _COUNTERS), *totals["latencyCounts"]]


def _growth(before: list[int] | None, after: list[int]) -> list[int]:
    """How much each count grew. A model that is new, or was registered again, started from zero."""
    if before is None:
        return after
    counts = [now - then for then, now in zip(before, after)]
    return after if min(counts) < 0 else counts


def _load(counts: list[int], seconds: float, bounds: Sequence[float]) -> dict[str, float | None]:
    answered, failed, refused, batches, batched, *latencies = counts
    return {
        "requestsPerSecond": (answered + failed + refused) / seconds,
        "failuresPerSecond": (failed + refused) / seconds,
        "p50Ms": _percentile(0.5 * answered, latencies, bounds),
        "p99Ms": _percentile(0.99 * answered, latencies, bounds),
        "meanBatchSize": batched / batches if batches else None,
    }


def _percentile(rank: float, counts: Sequence[int], bounds: Sequence[float]) -> float | None:
    """The latency of the request at `rank`, assuming an even spread within each bucket.

    The last bucket has no upper bound, so its requests count as being at its lower bound.
    """
    for count, low, high in zip(counts, [0, *bounds], [*bounds, bounds[-1]]):
        if count and rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return None
