"""Find the values that a model holds, beyond its weights. Its answers may depend on any of them."""

from __future__ import annotations

import logging
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from flambeau.acceleration.switch import Switch

_MODULE_FIELDS = frozenset(vars(torch.nn.Module()))
_CONTAINERS = (dict, list, tuple, deque, set, frozenset)
# What is inside these is either no part of the model, or is not kept in their attributes.
_OPAQUE = (torch.Tensor, type, types.ModuleType, types.MethodType, logging.Logger, Switch)
_SCRIPT_VALUES = (type(None), bool, int, float, str, list, tuple, dict, torch.Tensor)


def own_attributes(module: torch.nn.Module) -> dict[str, Any]:
    """The attributes that the module's own code set, apart from its weights and its children."""
    if isinstance(module, torch.jit.ScriptModule):  # Its code cannot see attributes of Python's.
        return {}
    return {name: value for name, value in vars(module).items() if name not in _MODULE_FIELDS}


def script_attributes(model: torch.nn.Module) -> list[tuple[Any, str]]:
    """The attributes that TorchScript code reads, each as its owner in C++ and its name."""
    if not isinstance(model, torch.jit.ScriptModule):
        return []
    graph: Any = model.inlined_graph
    names = sorted({node.s("name") for node in graph.findAllNodes("prim::GetAttr")})
    owners: list[Any] = [module._c for module in model.modules()]
    return [
        (owner, name)
        for owner in owners
        for name in names
        if owner.hasattr(name) and isinstance(owner.getattr(name), _SCRIPT_VALUES)
    ]


def contents(value: Any) -> Any:
    """`value` if it is a container, or else the dict of its attributes, or else None."""
    if isinstance(value, _CONTAINERS):
        return value
    attributes = None if isinstance(value, _OPAQUE) else getattr(value, "__dict__", None)
    return attributes if isinstance(attributes, dict) else None


def held_values(model: torch.nn.Module, items_max: int) -> Iterator[Any]:
    """The values of every module's own attributes, then the values inside those, and so on.

    This does not look inside a container of more than `items_max` items, nor inside a set, whose
    order differs between processes.
    """
    modules = list(model.modules())
    seen = set(map(id, modules))
    waiting = deque(value for module in modules for value in own_attributes(module).values())
    while waiting:
        value = waiting.popleft()
        inside = contents(value)
        if inside is not None and not isinstance(value, tuple):
            if id(value) in seen:
                continue
            seen.add(id(value))
        yield value
        if inside is None or isinstance(inside, (set, frozenset)) or len(inside) > items_max:
            continue
        waiting.extend(inside.values() if isinstance(inside, dict) else inside)
