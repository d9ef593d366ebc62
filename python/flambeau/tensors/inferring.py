"""Make a tensor of a handler's result, with the datatype that NumPy would give it."""

from __future__ import annotations

from typing import Any

from flambeau.tensors.tensor import CODES, RANK_MAX, InvalidTensor, Tensor, checked, flatten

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
    """`value` is a `Tensor`, an array, a torch tensor, nested lists or one element."""
    if isinstance(value, Tensor):
        return checked(value.datatype, value.shape, _to_lists(value.data, set()))
    datatypes: set[str | None] = set()
    values, shape = flatten(_to_lists(value, datatypes))
    if _is_array(value):
        shape = list(value.shape)  # Lists lose the dimensions that follow a 0.
    if len(datatypes) == 1 and (datatype := datatypes.pop()):
        return Tensor(datatype, shape, values)
    datatype, values = _common_type(values)
    return Tensor(datatype, shape, values)


def _is_array(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and hasattr(value, "tolist")


def _to_lists(value: Any, datatypes: set[str | None], depth: int = 0) -> Any:
    """Turn arrays into lists. Adds each array's datatype to `datatypes`, or None for other data."""
    if _is_array(value):
        datatypes.add(_array_datatype(value))
        return value.tolist()
    if isinstance(value, (list, tuple)) and not set(map(type, value)) <= _PLAIN:
        if depth == RANK_MAX:
            raise InvalidTensor(f"its data is nested more than {RANK_MAX} deep")
        return [_to_lists(item, datatypes, depth + 1) for item in value]
    datatypes.add(None)
    return value


def _array_datatype(array: Any) -> str | None:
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
