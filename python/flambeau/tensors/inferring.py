"""Make a tensor of a handler's result, with the datatype that NumPy would give it."""

from __future__ import annotations

import sys
from typing import Any

from flambeau.tensors import raw
from flambeau.tensors.tensor import (
    CODES,
    RANK_MAX,
    InvalidTensor,
    Tensor,
    checked,
    fit_nesting,
    flatten,
)

_PLAIN = {bool, int, float, str}


def is_named_tensors(result: object) -> bool:
    """Whether `result` is a dict of named outputs.

    A dict with no array or `Tensor` in it is not: it becomes a single BYTES element.
    """
    return isinstance(result, dict) and any(
        isinstance(value, Tensor) or (_is_array(value) and not isinstance(value, (float, str)))
        for value in result.values()
    )


def to_tensor(value: Any) -> Tensor:
    """`value` is a `Tensor`, an array, a torch tensor, nested lists or one element.

    The result's data is flat. It is a NumPy array if `value` held its numbers in arrays.
    """
    if isinstance(value, Tensor):
        return _stated(value)
    if found := _numbers_of(value):
        return Tensor(found[0], list(found[1].shape), found[1].reshape(-1))
    datatypes: set[str | None] = set()
    values, shape = flatten(_to_lists(value, datatypes))
    if _is_array(value):
        shape = list(value.shape)  # Lists lose the dimensions that follow a 0.
    if len(datatypes) == 1 and (datatype := datatypes.pop()):
        return Tensor(datatype, shape, values)
    datatype, values = _common_type(values)
    return Tensor(datatype, shape, values)


def _stated(tensor: Tensor) -> Tensor:
    datatype = tensor.datatype
    found = _numbers_of(tensor.data) if isinstance(datatype, str) and datatype in CODES else None
    if found and raw.arrays().fits(datatype, found[1]):
        array = found[1]
        return Tensor(datatype, fit_nesting(tensor.shape, list(array.shape)), array.reshape(-1))
    # An array that does not fit comes here too, so that the error names its first bad element.
    return checked(datatype, tensor.shape, _to_lists(tensor.data, set()))


def _numbers_of(value: Any) -> tuple[str, Any] | None:
    arrays = raw.arrays() if "numpy" in sys.modules else None  # torch imports NumPy if it can.
    return None if arrays is None else arrays.numbers_of(value)


def _is_array(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and hasattr(value, "tolist")


def _to_lists(value: Any, datatypes: set[str | None], depth: int = 0) -> Any:
    """Turn arrays into lists. Adds each array's datatype to `datatypes`, or None for other data."""
    if _is_array(value):
        datatypes.add(array_datatype(value))
        return value.tolist()
    if isinstance(value, (list, tuple)) and not set(map(type, value)) <= _PLAIN:
        if depth == RANK_MAX:
            raise InvalidTensor(f"its data is nested more than {RANK_MAX} deep")
        return [_to_lists(item, datatypes, depth + 1) for item in value]
    datatypes.add(None)
    return value


def array_datatype(array: Any) -> str | None:
    name = str(array.dtype).removeprefix("torch.").upper()
    name = name.replace("BFLOAT", "BF").replace("FLOAT", "FP")
    return name if name in CODES else None


def _common_type(values: list[Any]) -> tuple[str, list[Any]]:
    kinds = set(map(type, values))
    if not kinds <= _PLAIN:
        return "BYTES", values
    if str in kinds:
        return "BYTES", list(map(str, values))
    if kinds == {bool}:
        return "BOOL", values
    if float in kinds or not values:
        try:
            return "FP64", list(map(float, values))
        except OverflowError:
            return "BYTES", values
    low, high = min(values), max(values)
    if low >= -(2**63) and high < 2**63:
        return "INT64", list(map(int, values))
    return "UINT64" if low >= 0 and high < 2**64 else "BYTES", list(map(int, values))
