"""Read what an explanation request asks for."""

from __future__ import annotations

from typing import Any

from flambeau.errors import PredictionException


def input_and_target(row: object) -> tuple[Any, Any]:
    """A request's input, and the class that it wants explained, as the client sent them."""
    if not isinstance(row, dict):
        return None, 0
    return row.get("data") or row.get("body"), row.get("target") or 0


def class_number(target: Any) -> Any:
    """`target` as Captum takes it. From a form, it arrives as text."""
    if not isinstance(target, (str, bytes, bytearray)):
        return target
    try:
        return int(target)
    except ValueError:
        raise PredictionException("The target must be a class's number", 400) from None
