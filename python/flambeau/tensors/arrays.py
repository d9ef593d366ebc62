"""Tensors as NumPy arrays. NumPy is optional, so code that can do without it uses `raw.arrays`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from flambeau.tensors.tensor import BF16_OVERFLOW, CODES, InvalidTensor

#: The type of each datatype's array. NumPy has no BF16, and float32 holds every BF16 exactly.
DTYPES = {name: np.dtype(f"<{code}") for name, code in CODES.items()}
#: The datatype of each array whose memory is already a raw tensor.
DATATYPE_OF = {dtype: name for name, dtype in DTYPES.items() if name != "BF16"}


def from_raw(datatype: str, raw: memoryview) -> Any:
    """A flat array that shares the memory of `raw`, unless that is BF16 or unaligned."""
    if datatype == "BF16":
        wide = np.frombuffer(raw, "<u2").astype("<u4")
        wide <<= 16
        return wide.view("<f4")
    if datatype == "BOOL" and np.frombuffer(raw, np.uint8).max(initial=0) > 1:
        raise InvalidTensor("a BOOL element must be the byte 0 or 1")
    array = np.frombuffer(raw, DTYPES[datatype])
    return array if array.flags.aligned else array.copy()


def from_list(datatype: str, values: list[Any]) -> Any:
    """A flat array of `values`, which must fit `datatype`."""
    array = np.array(values, DTYPES.get(datatype, object))
    return from_raw(datatype, to_raw(datatype, array)) if datatype == "BF16" else array


def shaped(array: Any, shape: Sequence[int]) -> Any:
    try:
        return array.reshape(shape)
    except ValueError:  # It has too many dimensions, or it is empty and its other sizes are huge.
        raise InvalidTensor(f"a NumPy array cannot have the shape {list(shape)}") from None


def to_raw(datatype: str, array: Any) -> memoryview:
    """The bytes of `array`, which must fit `datatype`. They are copied only if that is needed."""
    flat = np.ascontiguousarray(array, DTYPES[datatype]).reshape(-1)
    if datatype == "BF16":
        bits = flat.view("<u4")
        upper = bits >> 16
        # Round to the nearest, with ties to even, but keep a NaN from rounding to infinity.
        rounded = np.where(np.isnan(flat), upper | 0x40, (bits + 0x7FFF + (upper & 1)) >> 16)
        flat = rounded.astype("<u2")
    return flat.view(np.uint8).data


def numbers_of(value: Any) -> tuple[str, Any] | None:
    """The datatype and the array of a NumPy array, a torch tensor, or a list of like ones.

    The result is None for anything else, and for elements that are not the protocol's numbers.
    """
    if isinstance(value, (list, tuple)):
        return _stacked(value)
    torch = sys.modules.get("torch")  # If nobody imported it, this is no torch tensor.
    if torch is not None and isinstance(value, torch.Tensor):
        try:
            if value.dtype == torch.bfloat16:
                return "BF16", value.detach().cpu().float().numpy()
            value = value.detach().cpu().numpy()
        except (TypeError, RuntimeError):  # It is sparse or quantized, for example.
            return None
    if not isinstance(value, np.ndarray) or hasattr(value, "mask"):
        return None
    array = np.asarray(value)
    if datatype := DATATYPE_OF.get(array.dtype):
        return datatype, array
    if array.dtype.name == "bfloat16":  # From the package ml_dtypes.
        return "BF16", array.astype(np.float32)
    datatype = DATATYPE_OF.get(array.dtype.newbyteorder("<")) if array.dtype.kind in "iuf" else None
    return (datatype, array.astype(DTYPES[datatype])) if datatype else None


def fits(datatype: str, array: Any) -> bool:
    """Whether every element of `array` fits `datatype`, by the rules that hold for lists."""
    dtype, kind = DTYPES[datatype], array.dtype.kind
    if not array.size or (array.dtype == dtype and datatype != "BF16"):
        return True
    if kind == "b" or (kind == "f" and datatype == "BOOL"):
        return False
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            narrowed = array.astype(dtype)
        is_huge = np.abs(narrowed) >= BF16_OVERFLOW if datatype == "BF16" else np.isinf(narrowed)
        return not (is_huge & np.isfinite(array)).any()
    low, high = (0, 1) if datatype == "BOOL" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    is_within = low <= array.min().item() and array.max().item() <= high
    return bool(is_within and (kind != "f" or (array == np.trunc(array)).all()))


def highest(row: Any, count: int) -> Any:
    """The indices of the highest scores. Equal scores keep their order, and NaN counts as -inf."""
    ranks = np.where(np.isnan(row), -np.inf, row) if row.dtype.kind == "f" else row
    # The row is reversed instead of negated, since the scores may be unsigned.
    return (len(row) - 1 - np.argsort(ranks[::-1], kind="stable")[::-1][:count]).tolist()


def _stacked(values: Sequence[Any]) -> tuple[str, Any] | None:
    arrays, kinds = [], set()
    for value in values:
        found = None if isinstance(value, (list, tuple)) else numbers_of(value)
        if found is None:
            return None
        arrays.append(found[1])
        kinds.add((found[0], found[1].shape))
    try:
        return (kinds.pop()[0], np.stack(arrays)) if len(kinds) == 1 else None
    except ValueError:  # One more dimension is more than NumPy allows.
        return None
