"""What a handler tells the accelerator about its model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Declined(Exception):
    """The model stays on torch. The message is the reason, worded for the user."""


class Call(NamedTuple):
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Offer:
    """A model that may be accelerated."""

    model: Any
    #: Makes calls like those that requests will cause. Without it, the trial waits for a real call.
    #: The model is exported on the first call, and timed on all of them.
    samples: Callable[[], list[Call]] | None = None
    #: What the engine has to beat, if the handler has a faster way than calling the model.
    rival: Callable[[Call], object] | None = None
    #: Reduces a call's output tensors to what clients get, with one row for each input. The
    #: agreement of int8 is judged on the result.
    digest: Callable[[Call, list[Any]], list[Any]] | None = None
    #: Told in the worker whether calls of the model now go to the engine.
    on_switch: Callable[[bool], None] = lambda is_active: None


def describe_error(error: BaseException) -> str:
    """One short line, since an exporter's errors can run to pages."""
    if isinstance(error, Declined):
        return str(error)
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line:.200}"
