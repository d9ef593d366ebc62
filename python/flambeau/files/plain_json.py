"""Turn the arrays and tensors inside a result into values that JSON can hold."""

from __future__ import annotations

import sys
from typing import Any

_LEAVES = (str, int, float, type(None))
_KEY_CHARS_MAX = 40
_PATH_STEPS_MAX = 12
_CURES = {
    "bytes": "decode it, or encode it with base64",
    "bytearray": "decode it, or encode it with base64",
    "set": "use a list",
    "frozenset": "use a list",
    "generator": "use a list",
    "datetime": "use its isoformat()",
    "date": "use its isoformat()",
    "DataFrame": "use its to_dict()",
    "Series": "use its tolist()",
}
_USUAL_CURE = "convert it to a dict, list, string or number"


class NotJson(TypeError):
    """Its text has no data but the keys on the way to the value, and no control character."""

    def __init__(self, value: object, is_key: bool = False) -> None:
        self._name = type(value).__name__
        self._is_key = is_key
        self.path: list[object] = []  # Innermost first.

    def __str__(self) -> str:
        steps = [f"[{ascii(step)[:_KEY_CHARS_MAX]}]" for step in self.path[::-1]]
        place = "result" + "".join(steps[:_PATH_STEPS_MAX]) + "..." * (len(steps) > _PATH_STEPS_MAX)
        name = ascii(self._name)[1:-1][:_KEY_CHARS_MAX]
        if self._is_key:
            return f"{place} has a key of type {name}, which JSON cannot hold; use a string"
        cure = _CURES.get(name, _USUAL_CURE)
        return f"{place} has the type {name}, which JSON cannot hold; {cure}"


def plain(value: Any) -> Any:
    """A copy of `value` that `json` can encode. Raises `NotJson`, or RecursionError for a cycle."""
    if isinstance(value, _LEAVES):
        return value
    if isinstance(value, dict):
        return {_plain_key(key): _plain_at(key, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain_at(index, item) for index, item in enumerate(value)]
    # A library that nobody has imported cannot have made the value.
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return plain(value.tolist()) if value.is_complex() else value.tolist()
    if numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic)):
        if value.dtype.kind == "f":  # Python has no number for a long double.
            return value.astype(float, copy=False).tolist()
        if value.dtype.kind in "biuU":
            return value.tolist()
        if value.dtype.kind not in "mM":  # NumPy would turn some times into bare integers.
            return plain(value.tolist())
        value = value.dtype.type()
    raise NotJson(value)


def cause_of(error: Exception) -> str:
    """What a client may be told of a failure to encode its result."""
    return f"TypeError: {error}" if isinstance(error, NotJson) else type(error).__name__


def _plain_at(step: object, value: Any) -> Any:
    try:
        return plain(value)
    except NotJson as error:
        error.path.append(_plain_key(step))
        raise


def _plain_key(key: Any) -> Any:
    if not isinstance(key, _LEAVES) and getattr(key, "ndim", None) == 0:
        key = key.item()
    if not isinstance(key, _LEAVES):
        raise NotJson(key, is_key=True)
    return key
