"""Let a pickle find the classes that were in `__main__` when it was saved.

A training script is `__main__` while it runs, so that is the module that its pickles name. In a
worker, the same classes are in the archive's model file or in its handler.
"""

from __future__ import annotations

import functools
import importlib
import logging
import sys
from collections.abc import Sequence
from typing import Any

logger = logging.getLogger(__name__)


def lend_to_main(module_names: Sequence[str]) -> None:
    """Look for each name that `__main__` lacks in these modules, in order."""
    members_of = functools.cache(_members)

    def find(name: str) -> Any:
        for module_name in () if name.startswith("__") else module_names:
            members = members_of(module_name)
            if name in members:
                return members[name]
        raise AttributeError(f"{name!r} is in neither the model file nor the handler")

    vars(sys.modules["__main__"])["__getattr__"] = find


def _members(module_name: str) -> dict[str, Any]:
    """Libraries also probe `__main__`, and that must not fail on a file that nothing else needs."""
    try:
        return vars(importlib.import_module(module_name))
    except (Exception, SystemExit):
        logger.warning("Cannot look for __main__'s names in %s.py", module_name, exc_info=True)
        return {}
