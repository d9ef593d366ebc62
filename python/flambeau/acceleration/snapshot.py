"""Notice when a model is no longer the one that was exported."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from itertools import chain, islice
from operator import is_
from typing import Any

import numpy as np
import torch
from torch.nn.modules import module as torch_module

from flambeau.acceleration.state import contents, held_values, own_attributes, script_attributes

_SCALARS = (bool, int, float, str)
_ITEMS_MAX = 256  # A larger list or dict is data, such as labels, and too slow to check each call.
_NESTED_VALUES_MAX = 4096
_WATCHED_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
_HEAD_BYTES = 64


class Snapshot:
    """The attributes, hooks, mode and weights of every module. Checking it takes microseconds."""

    def __init__(self, model: torch.nn.Module) -> None:
        # A dict's view follows later changes to the dict.
        self._views = [c.values() if isinstance(c, dict) else c for c in _containers(model)]
        self._scripted = script_attributes(model)
        self._values = self._read_values()
        held = [*self._values, *_nearest_values(model), *model.parameters(), *model.buffers()]
        held = list({id(value): value for value in held}.values())
        self._tensors = [value for value in held if _is_dense(value)]
        # A tensor that was made in inference mode counts no versions.
        self._counted = [tensor for tensor in self._tensors if not tensor.is_inference()]
        self._marks = self._read_marks()
        # Nothing counts a write to an array, or to a tensor's `data`. Such a write seldom spares
        # the first numbers, so those are compared.
        self._arrays = [value for value in held if isinstance(value, np.ndarray)]
        self._heads = [_head(value) for value in (*self._tensors, *self._arrays)]
        self._head_bytes = b"".join(self._heads)

    def is_current(self) -> bool:
        values = self._read_values()
        if len(values) != len(self._values) or self._read_marks() != self._marks:
            return False
        if b"".join(self._heads) != self._head_bytes:  # The marks show that no tensor has moved.
            return False
        return all(map(is_, values, self._values)) or all(map(_is_same, values, self._values))

    def _read_values(self) -> list[Any]:
        values = list(chain.from_iterable(self._views))
        values += [owner.getattr(name) for owner, name in self._scripted]
        return values

    def _read_marks(self) -> list[int]:
        return [
            *(tensor.data_ptr() for tensor in self._tensors),
            *(tensor._version for tensor in self._counted),
        ]


def _nearest_values(model: torch.nn.Module) -> Iterator[Any]:
    own_count = sum(len(own_attributes(module)) for module in model.modules())
    return islice(held_values(model, _ITEMS_MAX), own_count + _NESTED_VALUES_MAX)


def _containers(model: torch.nn.Module) -> Iterator[Any]:
    yield from (torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks)
    for module in model.modules():
        attributes = vars(module)
        if not isinstance(module, torch.jit.ScriptModule):  # That caches its methods among these.
            yield attributes
        tables = (attributes.get(name) for name in _WATCHED_TABLES)
        yield from (table for table in tables if isinstance(table, dict))
    for inside in map(contents, _nearest_values(model)):
        can_change = inside is not None and not isinstance(inside, (tuple, frozenset))
        if can_change and len(inside) <= _ITEMS_MAX:
            yield inside


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided


def _head(value: Any) -> Any:
    """A live view of the first bytes of a tensor or an array."""
    if isinstance(value, np.ndarray):
        address, is_contiguous = value.ctypes.data, value.flags.c_contiguous
    else:
        address, is_contiguous = value.data_ptr(), value.is_contiguous()
    size = min(value.nbytes, _HEAD_BYTES if is_contiguous else value.itemsize)
    return (ctypes.c_char * size).from_address(address) if address else b""


def _is_same(now: Any, before: Any) -> bool:
    """TorchScript gives a new copy of a list or a dict each time, so those are compared by item."""
    if now is before:
        return True
    if type(now) is not type(before):
        return False
    if isinstance(now, dict):
        return _is_same(list(now.items()), list(before.items()))
    if isinstance(now, (list, tuple)):
        return len(now) == len(before) and all(map(_is_same, now, before))
    return type(now) in _SCALARS and bool(now == before)
