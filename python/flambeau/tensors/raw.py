"""A tensor's elements as the binary extension lays them out: little-endian, with no padding."""

from __future__ import annotations

import functools
import importlib
import json
import struct
from typing import Any

from flambeau.files.plain_json import plain
from flambeau.tensors.tensor import CODES, InvalidTensor

_LENGTH = struct.Struct("<I")
_NUMPY_BYTES_MIN = 1024  # A worker whose tensors are all smaller need not import NumPy.


@functools.cache
def arrays() -> Any:
    """The module `flambeau.tensors.arrays`, or None if NumPy is not installed."""
    try:
        return importlib.import_module("flambeau.tensors.arrays")
    except ImportError:
        return None


def count_elements(datatype: str, size: int) -> int:
    """How many numbers of `datatype` there are in `size` bytes."""
    count, rest = divmod(size, 2 if datatype == "BF16" else struct.calcsize(f"<{CODES[datatype]}"))
    if rest:
        raise InvalidTensor(f"its {size} bytes are not a whole number of {datatype} elements")
    return count


def unpack(datatype: str, raw: memoryview) -> Any:
    """The elements in `raw`, flat: a NumPy array if that is faster, and otherwise a list.

    BYTES elements come as a list of `bytes`.
    """
    if datatype == "BYTES":
        return _unpack_strings(raw)
    count = count_elements(datatype, len(raw))
    if len(raw) >= _NUMPY_BYTES_MIN and arrays() is not None:
        return arrays().from_raw(datatype, raw)
    if datatype == "BOOL" and bytes(raw).translate(None, b"\0\1"):
        raise InvalidTensor("a BOOL element must be the byte 0 or 1")
    if datatype == "BF16":
        wide = bytearray(4 * count)
        wide[2::4], wide[3::4] = bytes(raw[0::2]), bytes(raw[1::2])
        raw = memoryview(wide)
    return list(struct.unpack(f"<{count}{CODES[datatype]}", raw))


def pack(datatype: str, values: Any) -> bytes | memoryview:
    """`values` is a flat list or array that fits `datatype`. An array's memory may be shared."""
    if not isinstance(values, list):
        view: memoryview = arrays().to_raw(datatype, values)
        return view
    if datatype == "BYTES":
        return b"".join(_LENGTH.pack(len(x)) + x for x in map(element_bytes, values))
    count = len(values)
    raw = struct.pack(
        f"<{count}{CODES[datatype]}", *(map(int, values) if "INT" in datatype else values)
    )
    if datatype == "BF16":
        return struct.pack(f"<{count}H", *map(_upper_half, struct.unpack(f"<{count}I", raw)))
    return raw


def _unpack_strings(raw: memoryview) -> list[bytes]:
    elements: list[bytes] = []
    end = 0
    while end < len(raw):
        start = end + _LENGTH.size
        if start > len(raw) or (end := start + _LENGTH.unpack_from(raw, end)[0]) > len(raw):
            raise InvalidTensor(f"element {len(elements)} runs past the end of its data")
        elements.append(bytes(raw[start:end]))
    return elements


def element_bytes(value: Any) -> bytes:
    if isinstance(value, (bytes, bytearray)):
        return bytes(value)
    return (value if isinstance(value, str) else json.dumps(value, default=plain)).encode()


def _upper_half(bits: int) -> int:
    """Round the bits of a float32 to those of the nearest BF16, with ties to even."""
    if bits & 0x7FFFFFFF > 0x7F800000:
        return bits >> 16 | 0x40  # Keep a NaN from rounding to infinity.
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
