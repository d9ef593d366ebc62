"""Tell whether two answers agree, allowing for the rounding that batching changes."""

from __future__ import annotations

import io
import json
import math
import re
from typing import Any

RELATIVE_TOLERANCE = 1e-3
ABSOLUTE_TOLERANCE = 1e-5

_FLOAT = re.compile(r"(-?\d+(?:\.\d+(?:[eE][-+]?\d+)?|[eE][-+]\d+))")
_SHOWN_CHARS_MAX = 60


def first_difference(first: bytes, second: bytes) -> str | None:
    return None if first == second else _differ(_parse(first), _parse(second), "")


def _parse(body: bytes) -> Any:
    # A worker sends a tensor in the format of `torch.save`.
    if body.startswith(b"PK\x03\x04") and b"data.pkl" in body[:200]:
        import torch

        try:
            return torch.load(io.BytesIO(body), "cpu", weights_only=True).tolist()
        except Exception:
            return body
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body.decode("utf-8", "backslashreplace")


def _differ(first: Any, second: Any, path: str) -> str | None:
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        pairs = [(key, first[key], second[key]) for key in first]
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        pairs = list(zip(range(len(first)), first, second))
    elif _agree(first, second):
        return None
    else:
        return f"{_shown(first)} became {_shown(second)}" + (f" at {path}" if path else "")
    differences = (_differ(a, b, f"{path}[{key!r}]") for key, a, b in pairs)
    return next(filter(None, differences), None)


def _agree(first: Any, second: Any) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return (math.isnan(first) and math.isnan(second)) or math.isclose(
            first, second, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE
        )
    if isinstance(first, str) and isinstance(second, str):
        ours, theirs = _FLOAT.split(first), _FLOAT.split(second)  # Odd positions are the floats.
        return ours[::2] == theirs[::2] and all(
            _agree(float(a), float(b)) for a, b in zip(ours[1::2], theirs[1::2])
        )
    return bool(first == second)


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARS_MAX else f"{text[:_SHOWN_CHARS_MAX]}..."
