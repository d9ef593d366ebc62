"""The input shapes that an exported model is valid for."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

Shapes = tuple[tuple[int, ...], ...]

_NAMES = {"__builtins__": {}, "math": math, "min": min, "max": max, "abs": abs, "round": round}


class ShapeRule:
    """Conditions in Python, as torch's exporter writes them. `s[1][0]` is input 1's first size."""

    def __init__(self, conditions: Sequence[str]) -> None:
        self.conditions = list(conditions)
        text = " and ".join(f"({condition})" for condition in conditions) or "True"
        self._code = compile(text, "<shape rule>", "eval")
        self.allows = functools.lru_cache(maxsize=1024)(self._evaluate)

    def _evaluate(self, shapes: Shapes) -> bool:
        try:
            return all(map(all, shapes)) and bool(eval(self._code, {**_NAMES, "s": shapes}))
        except Exception:  # Such as a division by zero, or a function that is not in `_NAMES`.
            return False


def shapes_of(tensors: Sequence[torch.Tensor]) -> Shapes:
    return tuple(tuple(tensor.shape) for tensor in tensors)


def resized(tensor: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """Cut or repeat `tensor` along one axis, so that it holds only values that it held before."""
    import torch

    return tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
