"""Lay a report out as lines of text."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from flambeau.commands.status.client import Report

_NOTHING = "-"
_MODEL_HEADINGS = (
    *("MODEL", "VERSION", "STATE"),
    *("WORKERS", "REQ/S", "FAILED/S", "P50", "P99", "QUEUE", "BATCH"),
)
_WORKER_HEADINGS = ("MODEL", "VERSION", "STATE", "WORKER", "PID", "GPU", "MEMORY", "RESTARTS")
_TEXT_COLUMNS = 3  # The rest are numbers, aligned on the right.


def render(report: Report) -> Iterator[str]:
    """The report's models must have their `load`."""
    state = f"{report['state']}. {report.get('detail', '')}".rstrip()
    uptime = _uptime(report["uptimeMs"])
    yield printable(f"Flambeau {report['version']} on {report['host']}, up {uptime}: {state}")
    models = report["models"]
    if unrestored := report.get("unrestored"):  # An older server does not have this field.
        yield from ("", *(printable(_unrestored(model)) for model in unrestored))
    if not models:
        if report["state"] != "stopping" and not unrestored:
            yield from ("", "No model is registered.")
        return
    yield ""
    yield from _table(_MODEL_HEADINGS, [_model_row(model) for model in models])
    if notes := [_acceleration(model) for model in models if "acceleration" in model]:
        yield from ("", *map(printable, notes))
    workers = [(model, worker) for model in models for worker in model["workers"]]
    if not workers:
        return
    heading, *rows = _table(_WORKER_HEADINGS, [_worker_row(*pair) for pair in workers])
    yield from ("", heading)
    for row, (_, worker) in zip(rows, workers):
        yield row
        if "gpuError" in worker:
            yield f"  On the CPU: {printable(worker['gpuError'])}"
        if "lastError" in worker:
            first, *rest = worker["lastError"].rstrip().split("\n")
            yield f"  Last error: {printable(first)}"
            yield from (f"    {printable(line)}" for line in rest)


def printable(text: str) -> str:
    """Escape line breaks and terminal codes, which an archive or a handler can put in `text`."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def width_of(text: str) -> int:
    """How many of a terminal's cells `text` takes."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if unicodedata.category(char) not in ("Mn", "Me")
    )


def _model_row(model: dict[str, Any]) -> list[str]:
    load, workers = model["load"] or {}, model["workers"]
    return [
        model["name"],
        model["version"] + (" (default)" if model["default"] else ""),
        _state(model),
        f"{sum(worker['state'] == 'ready' for worker in workers)}/{len(workers)}",
        _number(load.get("requestsPerSecond")),
        _number(load.get("failuresPerSecond")),
        _duration(load.get("p50Ms")),
        _duration(load.get("p99Ms")),
        _number(model["queued"]),
        _number(load.get("meanBatchSize")),
    ]


def _unrestored(model: dict[str, Any]) -> str:
    return f"{model['name']} {model['version']} is not restored yet: {model['error']}"


def _acceleration(model: dict[str, Any]) -> str:
    facts = model["acceleration"]
    line = f"{model['name']} {model['version']}: acceleration is {facts['state']}"
    details = [str(facts[name]) for name in ("engine", "precision") if name in facts]
    if "gain" in facts:
        details.append(f"gain {facts['gain']}x")
    if "largestDifference" in facts:
        details.append(f"largest difference {facts['largestDifference']}")
    return f"{line} ({', '.join(details)}). {facts.get('reason', '')}".rstrip()


def _worker_row(model: dict[str, Any], worker: dict[str, Any]) -> list[str]:
    memory = worker.get("memoryBytes")
    return [
        model["name"],
        model["version"],
        _state(worker),
        *(str(worker.get(name, _NOTHING)) for name in ("id", "pid", "gpu")),
        f"{_number(memory / 1e6)} MB" if memory else _NOTHING,
        _number(worker["restarts"]),
    ]


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(width_of, column)) for column in zip(*cells)]
    for row in cells:
        gaps = [" " * (width - width_of(cell)) for cell, width in zip(row, widths)]
        yield "  ".join(
            cell + gap if index < _TEXT_COLUMNS else gap + cell
            for index, (cell, gap) in enumerate(zip(row, gaps))
        )


def _state(entry: dict[str, Any]) -> str:
    return "restarting" if entry["state"] == "waiting" else str(entry["state"])


def _number(value: float | None) -> str:
    if value is None:
        return _NOTHING
    return f"{value:.2g}" if value < 10 else f"{value:,.0f}"


def _duration(ms: float | None) -> str:
    if ms is None:
        return _NOTHING
    return f"{_number(ms)} ms" if ms < 1000 else f"{_number(ms / 1000)} s"


def _uptime(ms: int) -> str:
    minutes, seconds = divmod(ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if minutes else f"{seconds} s"
