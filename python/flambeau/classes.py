"""Find the class that a user's module is about."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType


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
    """For error messages."""
    return ", ".join(cls.__name__ for cls in classes) or "none"
