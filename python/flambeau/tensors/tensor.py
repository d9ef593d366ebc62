"""The Open Inference Protocol's tensors, and the checks that data fits a shape and a datatype."""

from __future__ import annotations

import itertools
import math
import operator
import reprlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

#: Each datatype's `struct` code. BF16 has none, so it is packed as a float32 and then cut to its
#: upper two bytes.
CODES = {
    "BOOL": "?",
    "UINT8": "B",
    "UINT16": "H",
    "UINT32": "I",
    "UINT64": "Q",
    "INT8": "b",
    "INT16": "h",
    "INT32": "i",
    "INT64": "q",
    "FP16": "e",
    "BF16": "f",
    "FP32": "f",
    "FP64": "d",
}
DATATYPES = (*CODES, "BYTES")
#: The most dimensions that a tensor may have. The server's TENSOR_DIMENSIONS_MAX is the same, and
#: a test holds the two together. Handlers get nested lists, so NumPy 1's limit of 32 is no bound.
RANK_MAX = 64

_DIMENSIONS = range(-1, 2**63)
BF16_OVERFLOW = float.fromhex("0x1.feffffp127")  # From here on, rounding gives infinity.


@dataclass(frozen=True)
class Tensor:
    """An output with a stated datatype and shape. `data` is flat or nested, in row-major order."""

    datatype: str
    shape: Sequence[int]
    data: Any


class InvalidTensor(Exception):
    """A request or a response is malformed. The caller decides whether that is a 400 or a 500."""


def shown(value: object) -> str:
    """`repr(value)`, cut short enough for a message whatever a client sent."""
    short = reprlib.Repr()
    short.maxlevel, short.maxstring = 2, 80
    return short.repr(value)


def checked(datatype: Any, shape: Any, data: Any) -> Tensor:
    """A checked tensor, with flat data and no -1 in its shape.

    A single BYTES element is accepted with any shape.
    """
    check_datatype(datatype)
    values, nesting = flatten(data)
    if datatype != "BYTES":
        _check_numbers(datatype, values)
    elif len(values) == 1:
        try:
            return Tensor(datatype, fit_shape(shape, 1), values)
        except InvalidTensor:
            return Tensor(datatype, [1], values)
    return Tensor(datatype, fit_nesting(shape, nesting), values)


def fit_nesting(shape: Any, nesting: list[int]) -> list[int]:
    """As `fit_shape`, for elements that came nested in the shape `nesting`."""
    count = math.prod(nesting)
    dimensions = fit_shape(shape, count)
    # The nesting need not equal the shape. For example, [6] or [1, 2, 3] goes with [2, 3], since
    # dimensions may be merged and those of size 1 added. But [3, 2] does not.
    ours, theirs = _strides(dimensions), _strides(nesting)
    if count and not (ours <= theirs or theirs <= ours):
        raise InvalidTensor(f"its data is nested as {nesting}, but its shape is {dimensions}")
    return dimensions


def check_datatype(datatype: object) -> None:
    if datatype not in DATATYPES:
        raise InvalidTensor(f"its datatype is {shown(datatype)}, not one of {', '.join(DATATYPES)}")


def flatten(data: Any) -> tuple[list[Any], list[int]]:
    """The elements, and the shape in which they were nested."""
    level = [data]
    shape: list[int] = []
    while any(nested := [issubclass(kind, (list, tuple)) for kind in set(map(type, level))]):
        if not all(nested) or len(set(map(len, level))) != 1:
            raise InvalidTensor("its data is ragged")
        if len(shape) == RANK_MAX:
            raise InvalidTensor(f"its data is nested more than {RANK_MAX} deep")
        shape.append(len(level[0]))
        level = list(itertools.chain.from_iterable(level))
    return level, shape


def fit_shape(shape: Any, count: int) -> list[int]:
    """Check that `shape` holds `count` elements, and work out its one dimension of -1, if any."""
    dimensions = list(shape) if isinstance(shape, (list, tuple)) else [shape]
    if len(dimensions) > RANK_MAX:
        raise InvalidTensor(f"its shape has more than {RANK_MAX} dimensions")
    is_sizes = all(type(size) is int and size in _DIMENSIONS for size in dimensions)
    if not is_sizes or dimensions.count(-1) > 1:
        raise InvalidTensor(f"its shape is {shown(shape)}, not a list of sizes")
    known = abs(math.prod(dimensions))
    fitted = [count // known if size == -1 and known else size for size in dimensions]
    if -1 in fitted or math.prod(fitted) != count:
        raise InvalidTensor(f"it has {count} elements, which do not fit the shape {dimensions}")
    return fitted


def as_list(values: Any) -> list[Any]:
    """`values` is a list or a flat array."""
    return values if isinstance(values, list) else values.tolist()


def nest(values: list[Any], shape: Sequence[int]) -> Any:
    """Flat `values` as nested lists. `list_count(shape)` says how many inner lists that makes."""
    if not shape:
        return values[0]
    for axis in range(len(shape) - 1, 0, -1):
        size = shape[axis]
        values = [values[i * size : (i + 1) * size] for i in range(math.prod(shape[:axis]))]
    return values


def list_count(shape: Sequence[int]) -> int:
    return sum(itertools.accumulate(shape[:-1], operator.mul))


def _strides(shape: Sequence[int]) -> set[int]:
    return {1, *itertools.accumulate(shape, operator.mul)}


def _check_numbers(datatype: str, values: list[Any]) -> None:
    if _all_fit(datatype, values):
        return
    first, last = 0, len(values)
    # Find the first bad element by halving, since checking one at a time is far slower.
    while last - first > 1:
        middle = (first + last) // 2
        if _all_fit(datatype, values[first:middle]):
            first = middle
        else:
            last = middle
    raise InvalidTensor(f"element {first} is {shown(values[first])}, which does not fit {datatype}")


def _all_fit(datatype: str, values: list[Any]) -> bool:
    kinds = set(map(type, values))
    if datatype == "BOOL":
        return kinds <= {bool, int} and set(values) <= {0, 1}
    if bool in kinds or not all(issubclass(kind, (int, float)) for kind in kinds):
        return False
    try:
        if "INT" in datatype and kinds != {int}:
            whole = list(map(int, values))
            if whole != values:
                return False
            values = whole
        struct.pack(f"<{len(values)}{CODES[datatype]}", *values)
    except (struct.error, OverflowError, ValueError):
        return False
    return datatype != "BF16" or not any(BF16_OVERFLOW <= abs(x) < math.inf for x in values)
