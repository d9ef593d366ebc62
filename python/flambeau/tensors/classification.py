"""Triton's classification extension, which answers with an output's highest scores."""

from __future__ import annotations

import heapq
import math
from typing import Any

from flambeau.errors import PredictionException
from flambeau.tensors import raw
from flambeau.tensors.tensor import Tensor, shown


def classify(name: str, tensor: Tensor, count: int) -> Tensor:
    """The `count` highest elements of each row, as strings of the form `score:index`.

    The first axis of a tensor with several axes is its batch. Any other tensor is one row.
    """
    if tensor.datatype == "BYTES":
        message = f"output {shown(name)}: the parameter classification needs numbers, not BYTES"
        raise PredictionException(f"Invalid request: {message}", 400)
    is_batch = len(tensor.shape) > 1
    width = math.prod(tensor.shape[1:] if is_batch else tensor.shape)
    count = min(count, width)
    form = "%f:%d" if tensor.datatype.startswith(("FP", "BF")) else "%d:%d"
    classes = []
    for start in range(0, len(tensor.data), width or 1):
        row = tensor.data[start : start + width]
        classes += [form % (row[index], index) for index in _highest(row, count)]
    return Tensor("BYTES", [tensor.shape[0], count] if is_batch else [count], classes)


def _highest(row: Any, count: int) -> Any:
    """The indices of the highest scores. Equal scores keep their order, and NaN counts as -inf."""
    if not isinstance(row, list):
        return raw.arrays().highest(row, count)
    ranks = [-math.inf if math.isnan(score) else score for score in row]
    return heapq.nlargest(count, range(len(row)), key=ranks.__getitem__)
