"""Let a pickle find the classes that were in `__main__` when it was saved.

A training script is `__main__` while it runs, so that is the module that its pickles name. In a
worker, the same classes are in the archive's model file or in its handler.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from typing import Any


def lend_to_main(module_names: Sequence[str]) -> None:
    """Look for each name that `__main__` lacks in these modules, in order."""

    def find(name: str) -> Any:
        for module_name in () if name.startswith("__") else module_names:
            members = vars(importlib.import_module(module_name))
            if name in members:
                return members[name]
        raise AttributeError(f"{name!r} is in neither the model file nor the handler")

    vars(sys.modules["__main__"])["__getattr__"] = find
