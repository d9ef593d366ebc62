"""Find the handler's or the model's class in a user's module."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any


def list_classes_from_module(module: ModuleType, parent_class: type | None = None) -> list[type]:
    """The classes defined in `module`, not imported into it, sorted by attribute name."""
    return [
        value
        for _, value in sorted(vars(module).items())
        if isinstance(value, type)
        and value.__module__ == module.__name__
        and (parent_class is None or issubclass(value, parent_class))
    ]


def most_derived(classes: Iterable[type]) -> list[type]:
    """Drop aliases, and classes that are only there as another's base."""
    unique = list(dict.fromkeys(classes))
    return [cls for cls in unique if not any(cls in other.__mro__[1:] for other in unique)]


def class_names(classes: Iterable[type]) -> str:
    """The classes' names, joined for an error message."""
    return ", ".join(cls.__name__ for cls in classes) or "none"


def import_class(class_name: str, module_prefix: str | None = None) -> Any:
    """The class that `[module_prefix.]class_name` names, as `package.module.Class`."""
    if not class_name:
        raise ImportError("the name of the class to import is empty")
    full_name = f"{module_prefix}.{class_name}" if module_prefix else class_name
    module_name, _, name = full_name.rpartition(".")
    if not module_name:
        raise ImportError(f"{class_name!r} names no module; write it as module.{class_name}")
    try:
        return getattr(importlib.import_module(module_name), name)
    except AttributeError as error:
        raise ImportError(f"cannot import {name!r} from {module_name!r}") from error
