"""Read a v2 request's inputs as NumPy arrays, which view the received bytes where they can."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from flambeau.tensors import arrays, raw
from flambeau.tensors.declared import Declared, Signature, check_known, check_present
from flambeau.tensors.tensor import InvalidTensor, fit_shape
from flambeau.tensors.v2_request import (
    binary_size,
    check_all_taken,
    json_object,
    named_objects,
    naming,
    parameters_of,
    read_input,
    read_response_options,
)

# A client sends the same JSON before each of its raw tensors, so the result of parsing and checking
# that JSON is kept. These two limits bound the memory that this takes.
_PLANS_MAX = 256
_KEPT_JSON_BYTES_MAX = 2048
# An id makes every request's JSON different. This finds it where tritonclient and the server's gRPC
# side put it, so that the rest of the JSON can be looked up without it.
_LEADING_ID = re.compile(rb'\{(?:"model_name":"[\w.-]*",)?"id": ?"([\w.:-]+)", ?(?=")')


class Plan:
    """What a request's JSON says, checked against the model. It can serve many requests."""

    def __init__(self, request: dict[str, Any], raw_size: int | None, signature: Signature) -> None:
        """`raw_size` is the number of bytes after the JSON, or None for a plain JSON request."""
        self.asked = read_response_options(request)
        self.parameters = MappingProxyType(parameters_of(request))
        self.raw_size = raw_size
        #: `ArrayResponder` keeps the JSON of its responses to this request here.
        self.layouts: dict[tuple[Any, ...], Any] = {}
        # Each function makes one input's array from the raw bytes.
        self._makers: dict[str, Callable[[Any], Any]] = {}
        items = named_objects(request, "inputs")
        if signature.inputs is not None:
            names = {item["name"]: None for item in items}
            check_known("input", names, signature.inputs)
            needed = [name for name, tensor in signature.inputs.items() if not tensor.optional]
            check_present("input", names, needed)
        elif not items:
            raise InvalidTensor('"inputs" is empty')
        if signature.outputs is not None:
            check_known("output", self.asked.outputs, signature.outputs)
        offset = 0
        for item in items:
            declared = (signature.inputs or {}).get(item["name"], Declared(None, None))
            with naming("input", item["name"]):
                offset += self._add_input(item, offset, declared)
        check_all_taken((raw_size or 0) - offset)

    def inputs(self, data: Any) -> dict[str, Any]:
        """The arrays of one request, whose raw bytes are in the writable buffer `data`."""
        inputs = {}
        for name, make in self._makers.items():
            try:
                inputs[name] = make(data)
            except InvalidTensor:
                with naming("input", name):
                    raise
        return inputs

    def _add_input(self, item: dict[str, Any], offset: int, declared: Declared) -> int:
        """Returns how many raw bytes the input takes."""
        name = item["name"]
        if name in self._makers:
            raise InvalidTensor("it is given twice")
        if self.raw_size is None or "binary_data_size" not in parameters_of(item):
            array = _from_json(item, declared)
            self._makers[name] = lambda _: array.copy()  # The handler may write to its array.
            return 0
        size = binary_size(item, self.raw_size - offset)
        datatype, shape = item["datatype"], item.get("shape")
        span = slice(offset, offset + size)
        if datatype == "BYTES":
            self._makers[name] = functools.partial(_strings, span, shape, declared)
            return size
        shape = tuple(fit_shape(shape, raw.count_elements(datatype, size)))
        declared.check(datatype, shape)
        dtype = arrays.DTYPES[datatype]
        if datatype in ("BF16", "BOOL") or offset % dtype.itemsize or not size or len(shape) > 32:
            self._makers[name] = functools.partial(_converted, span, shape, datatype)
        else:
            self._makers[name] = lambda data: np.ndarray(shape, dtype, data, offset)
        return size


class Planner:
    """Makes the plans of one model's binary requests, and keeps the recent ones."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._plans: dict[bytes, Plan] = {}

    def plan(self, text: bytes, raw_size: int) -> tuple[Plan, str | None]:
        """The plan for the JSON `text`, and the request's id."""
        plan = self._plans.get(text)
        if plan is not None and plan.raw_size == raw_size:
            return plan, plan.asked.id
        found = _LEADING_ID.match(text)
        key = b"{" + text[found.end() :] if found else text
        plan = self._plans.get(key)
        if plan is None or plan.raw_size != raw_size:
            try:
                request = json_object(key)
            except (
                InvalidTensor
            ):  # Parse all of the text, so that the error has the right position.
                request = json_object(text, f"the start of the body ({len(text)} bytes)")
            plan = Plan(request, raw_size, self._signature)
            # A handler can change a list or a dict, which the next request must not see.
            is_constant = not any(isinstance(x, (list, dict)) for x in plan.parameters.values())
            if is_constant and len(key) <= _KEPT_JSON_BYTES_MAX:
                if len(self._plans) == _PLANS_MAX:
                    self._plans.clear()
                self._plans[key] = plan
        return plan, plan.asked.id or (found[1].decode() if found else None)


def _from_json(item: dict[str, Any], declared: Declared) -> Any:
    tensor = read_input(item)
    declared.check(tensor.datatype, tensor.shape)
    values = tensor.data
    if tensor.datatype == "BYTES":
        try:
            values = list(map(raw.element_bytes, values))
        except (ValueError, RecursionError):
            raise InvalidTensor("an element cannot be written as UTF-8") from None
    return arrays.shaped(arrays.from_list(tensor.datatype, values), tensor.shape)


def _converted(span: slice, shape: Sequence[int], datatype: str, data: Any) -> Any:
    return arrays.shaped(arrays.from_raw(datatype, memoryview(data)[span]), shape)


def _strings(span: slice, shape: Any, declared: Declared, data: Any) -> Any:
    values = raw.unpack("BYTES", memoryview(data)[span])
    shape = fit_shape(shape, len(values))
    declared.check("BYTES", shape)
    return arrays.shaped(arrays.from_list("BYTES", values), shape)
