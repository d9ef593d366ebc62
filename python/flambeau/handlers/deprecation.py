"""Mark a function as one that its callers should stop using."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any


def deprecated(
    version: object, replacement: str = "", klass: type[Warning] = PendingDeprecationWarning
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that makes each call give a warning of the class `klass`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        text = f"{function.__name__} is deprecated in {version}"
        text += f". Use {replacement}" if replacement else ""

        @functools.wraps(function)
        def warn_and_call(*args: Any, **kwargs: Any) -> Any:
            warnings.warn(text, klass, stacklevel=2)
            return function(*args, **kwargs)

        return warn_and_call

    return decorate
