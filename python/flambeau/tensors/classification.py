"""Triton's classification extension, which answers with an output's highest scores."""

from __future__ import annotations

import heapq
import math

from flambeau.tensors.tensor import Tensor, as_list


def classify(tensor: Tensor, count: int) -> Tensor:
    """The `count` highest elements of each row, as strings of the form `score:index`.

    The first axis of a tensor with several axes is its batch. Any other tensor is one row. A BYTES
    tensor is returned as it is, since its handler may have read the parameter and classified it.
    """
    if tensor.datatype == "BYTES":
        return tensor
    is_batch = len(tensor.shape) > 1
    width = math.prod(tensor.shape[is_batch:])
    count = min(count, width)
    form = "%f:%d" if "F" in tensor.datatype else "%d:%d"
    classes = []
    for start in range(0, len(tensor.data), width or 1):
        row = as_list(tensor.data[start : start + width])
        ranks = [-math.inf if math.isnan(score) else score for score in row]
        best = heapq.nlargest(count, range(width), key=ranks.__getitem__)
        classes += [form % (row[index], index) for index in best]
    return Tensor("BYTES", [tensor.shape[0], count] if is_batch else [count], classes)
