"""Write a dict of arrays as a v2 response, without copying the arrays that are large."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np

from flambeau.tensors import arrays
from flambeau.tensors.array_request import Plan
from flambeau.tensors.declared import Signature, check_known, check_present
from flambeau.tensors.inferring import to_tensor
from flambeau.tensors.tensor import InvalidTensor, Tensor, shown
from flambeau.tensors.v2_request import naming
from flambeau.tensors.v2_response import Output, compact_json, describe

_LAYOUTS_MAX = 8  # For each plan.
_COPY_BYTES_MAX = 16 * 1024  # Up to this size, a copy of an array costs less than a view of it.


class _Layout(NamedTuple):
    """What is the same in every binary response whose arrays have the same types and shapes."""

    text: bytes  # The JSON that follows the id.
    names: list[str]  # The outputs to send, in order.
    raw_size: int


class ArrayResponder:
    def __init__(self, head: dict[str, Any], signature: Signature) -> None:
        """`head` has the members that go into every response."""
        self._head = head
        self._declared = signature.outputs

    def respond(self, plan: Plan, response_id: str, result: Any) -> tuple[list[Any], int]:
        """The response's JSON followed by its raw tensors, and the size of those tensors."""
        if not isinstance(result, dict):
            raise InvalidTensor(f"it is {type(result).__name__}, not a dict of named arrays")
        start = b'{"id":%b,' % json.encoder.encode_basestring_ascii(response_id).encode()
        key: tuple[Any, ...] = ()
        plain = {}
        for name, value in result.items():
            if type(value) is not np.ndarray:
                found = arrays.numbers_of(value)
                if found is None or found[0] == "BF16":
                    return self._build(plan, start, result, None)
                value = found[1]
            plain[name] = value
            key += (name, value.dtype, value.shape)
        layout = plan.layouts.get(key)
        if layout is None:
            return self._build(plan, start, plain, key)
        text, names, raw_size = layout
        parts: list[Any] = [start + text]
        for name in names:
            value = plain[name]
            if value.nbytes <= _COPY_BYTES_MAX:
                parts.append(value.tobytes())
            else:
                parts.append(value.ravel().view(np.uint8).data)
        return parts, raw_size

    def _build(
        self, plan: Plan, start: bytes, result: dict[Any, Any], key: tuple[Any, ...] | None
    ) -> tuple[list[Any], int]:
        """Check and describe the outputs, and keep the description under `key` if it can recur."""
        if self._declared is not None:
            check_known("output", result, self._declared)
            check_present("output", result, plan.asked.outputs or self._declared)
        outputs = [Output(name, self._tensor(name, value)) for name, value in result.items()]
        described, parts = describe(outputs, plan.asked, is_binary=True)
        text = compact_json({**self._head, "outputs": described})[1:]
        raw_size = sum(map(len, parts))
        if (
            key is not None
            and not plan.asked.classes
            and all(
                "data" not in item
                and item["datatype"] == arrays.DATATYPE_OF.get(result[item["name"]].dtype)
                for item in described
            )
        ):
            if len(plan.layouts) == _LAYOUTS_MAX:
                plan.layouts.clear()
            plan.layouts[key] = _Layout(text, [item["name"] for item in described], raw_size)
        return [start + text, *parts], raw_size

    def _tensor(self, name: object, value: Any) -> Tensor:
        if not isinstance(name, str):
            raise InvalidTensor(f"outputs need strings as names, unlike {shown(name)}")
        with naming("output", name):
            tensor = _to_tensor(value)
            if self._declared is None:
                return tensor
            declared = self._declared[name]
            if (declared.datatype, tensor.datatype) == ("BF16", "FP32"):
                tensor = Tensor("BF16", tensor.shape, tensor.data)  # NumPy has no BF16 of its own.
            declared.check(tensor.datatype, tensor.shape)
            return tensor


def _to_tensor(value: Any) -> Tensor:
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        if value.dtype.kind not in "OSUT" and value.dtype.name != "bfloat16":
            raise InvalidTensor(f"the protocol has no datatype for {value.dtype}")
        if not value.size and value.dtype.kind in "OSUT":  # No element shows that it holds text.
            return Tensor("BYTES", value.shape, [])
    return to_tensor(value)
