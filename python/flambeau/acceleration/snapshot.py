"""Notice when a model is no longer the one that was exported."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from operator import is_
from typing import Any

import torch

_SCALARS = (bool, int, float, str)
_ITEMS_MAX = 256  # A larger list or dict is data, such as labels, and too slow to check each call.
_WATCHED_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
_MODULE_FIELDS = frozenset(vars(torch.nn.Module()))


class Snapshot:
    """The attributes, hooks, mode and weights of every module. Checking it takes microseconds."""

    def __init__(self, model: torch.nn.Module) -> None:
        containers = {id(each): each for module in model.modules() for each in _containers(module)}
        # A dict's view follows later changes to the dict.
        self._views = [c.values() if isinstance(c, dict) else c for c in containers.values()]
        self._values = list(chain.from_iterable(self._views))
        self._tensors = [
            *model.parameters(),
            *model.buffers(),
            *(value for value in self._values if type(value) is torch.Tensor),
        ]
        # A tensor that was made in inference mode counts no versions.
        self._counted = [tensor for tensor in self._tensors if not tensor.is_inference()]
        self._scripted = [m for m in model.modules() if isinstance(m, torch.jit.ScriptModule)][:1]
        self._marks = self._read_marks()

    def is_current(self) -> bool:
        values = list(chain.from_iterable(self._views))
        if len(values) != len(self._values) or self._read_marks() != self._marks:
            return False
        return all(map(is_, values, self._values)) or all(map(_is_same, values, self._values))

    def _read_marks(self) -> list[int]:
        return [
            *(tensor.data_ptr() for tensor in self._tensors),
            *(tensor._version for tensor in self._counted),
            *(module.training for module in self._scripted),  # TorchScript keeps this in C++.
        ]


def own_attributes(module: torch.nn.Module) -> dict[str, Any]:
    """The attributes that the module's own code set, apart from its weights and its children."""
    return {name: value for name, value in vars(module).items() if name not in _MODULE_FIELDS}


def _containers(module: torch.nn.Module) -> Iterator[Any]:
    attributes = vars(module)
    if not isinstance(module, torch.jit.ScriptModule):  # That caches its methods among these.
        yield attributes
    tables = (attributes.get(name) for name in _WATCHED_TABLES)
    yield from (table for table in tables if isinstance(table, dict))
    for name, value in own_attributes(module).items():
        if isinstance(value, (dict, list)) and len(value) <= _ITEMS_MAX:
            yield value
        elif name == "config" and hasattr(value, "__dict__"):
            yield vars(value)


def _is_same(now: object, before: object) -> bool:
    return now is before or (type(now) is type(before) and type(now) in _SCALARS and now == before)
