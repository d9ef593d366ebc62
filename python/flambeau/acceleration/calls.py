"""Split a call into its tensors and the rest, and put it together again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from flambeau.acceleration.offer import Call, Declined

Tensors = list[torch.Tensor]

_CONSTANTS = (type(None), bool, int, float, str)
_DTYPES = (
    *(torch.float32, torch.float64, torch.bool, torch.uint8),
    *(torch.int8, torch.int16, torch.int32, torch.int64),
)


class _Slot(NamedTuple):
    """Stands for a tensor."""

    dtype: torch.dtype
    rank: int


class Form(NamedTuple):
    """All of a nested value but the sizes and contents of its tensors. Equal forms run alike."""

    tree: Any
    #: For each leaf, a `_Slot`, or the type and the value of a constant. The type is there because
    #: `1 == 1.0 == True`.
    leaves: tuple[tuple[Any, Any], ...]

    def fill(self, tensors: Sequence[torch.Tensor]) -> Any:
        supply = iter(tensors)
        leaves = [next(supply) if isinstance(leaf, _Slot) else leaf[1] for leaf in self.leaves]
        return pytree.tree_unflatten(leaves, self.tree)

    def call(self, tensors: Sequence[torch.Tensor]) -> Call:
        return Call(*self.fill(tensors))


def split(value: Any, role: str) -> tuple[Form, Tensors]:
    """Raises `Declined` if `value` holds what no engine can take. `role` names it in the reason."""
    flat, tree = pytree.tree_flatten(value)
    leaves: list[tuple[Any, Any]] = []
    tensors = []
    for leaf in flat:
        if type(leaf) in _CONSTANTS:
            leaves.append((type(leaf), leaf))
        elif type(leaf) is not torch.Tensor:
            raise Declined(f"The model's {role} holds a {type(leaf).__name__}, not only tensors.")
        elif _is_plain(leaf):
            leaves.append(_Slot(leaf.dtype, leaf.dim()))
            tensors.append(leaf)
        else:
            raise Declined(f"The engine takes no such {role}: {leaf.dtype} on {leaf.device}.")
    if not tensors:
        raise Declined(f"The model's {role} holds no tensor.")
    return Form(tree, tuple(leaves)), tensors


def split_call(call: Call) -> tuple[Form, Tensors]:
    return split((call.args, dict(sorted(call.kwargs.items()))), "input")


def split_output(output: Any) -> tuple[Form, Tensors]:
    form, tensors = split(output, "output")
    if any(not isinstance(leaf, _Slot) and leaf[1] is not None for leaf in form.leaves):
        # Such a value may depend on the input, and the engine returns only tensors.
        raise Declined("The model's output holds a Python number or text, not only tensors.")
    return form, tensors


def unusual_inputs(tensors: Tensors) -> list[int]:
    """The indexes of the tensors that hold a NaN, an infinity or what may be a negative index.

    torch passes a NaN on and refuses a negative token id. The engine may give a plausible answer.
    """
    return [index for index, tensor in enumerate(tensors) if _is_unusual(tensor)]


def _is_unusual(tensor: torch.Tensor) -> bool:
    # NumPy does the work, because torch would wake its threads just as the engine needs the cores.
    if tensor.is_floating_point():
        return not np.isfinite(tensor.numpy(force=True)).all()
    return tensor.dtype in (torch.int32, torch.int64) and tensor.numpy().min(initial=0) < 0


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return tensor.is_cpu and is_dense and tensor.dtype in _DTYPES
