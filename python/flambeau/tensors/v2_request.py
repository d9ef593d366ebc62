"""Read a v2 inference request, from JSON or from the binary extension's body."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from flambeau.errors import PredictionException
from flambeau.tensors import raw
from flambeau.tensors.tensor import InvalidTensor, Tensor, check_datatype, checked, fit_shape, shown

LENGTH_HEADER = "Inference-Header-Content-Length"
_SHARED_MEMORY = ("shared_memory_region", "shared_memory_byte_size", "shared_memory_offset")


class ResponseOptions(NamedTuple):
    """What a request says about its response."""

    id: str | None = None
    #: Maps each output that was asked for to whether it must be binary. Empty means all outputs.
    outputs: dict[str, bool] = {}  # noqa: RUF012 (never changed)
    binary: bool = False
    #: Maps each output that has the parameter `classification` to the number of classes wanted.
    classes: dict[str, int] = {}  # noqa: RUF012 (never changed)

    @property
    def any_binary(self) -> bool:
        return any(self.outputs.values()) if self.outputs else self.binary


def bad_request(error: InvalidTensor) -> PredictionException:
    return PredictionException(f"Invalid request: {error}", 400)


def json_object(payload: Any, what: str = "the body") -> dict[str, Any]:
    """`payload` as a dict. It may be JSON text, or already parsed. `what` names it in errors."""
    if isinstance(payload, (str, bytes, bytearray)):
        try:
            payload = json.loads(payload.lstrip("\ufeff") if isinstance(payload, str) else payload)
        except (ValueError, RecursionError) as error:
            raise InvalidTensor(f"{what} is not JSON: {error}") from None
    if not isinstance(payload, dict):
        raise InvalidTensor(f"{what} is not a JSON object")
    return payload


def named_objects(message: dict[str, Any], member: str) -> list[dict[str, Any]]:
    objects = message.get(member)
    if not isinstance(objects, list):
        raise InvalidTensor(f'"{member}" must be a list')
    for index, item in enumerate(objects):
        if not isinstance(item, dict) or not isinstance(item.get("name"), str):
            raise InvalidTensor(f'{member}[{index}] must be an object with a "name"')
    return objects


def parameters_of(item: dict[str, Any]) -> dict[str, Any]:
    parameters = item.get("parameters")
    if parameters is not None and not isinstance(parameters, dict):
        raise InvalidTensor('"parameters" must be an object')
    return parameters or {}


@contextlib.contextmanager
def naming(kind: str, name: str) -> Iterator[None]:
    """Say which tensor an `InvalidTensor` is about."""
    try:
        yield
    except InvalidTensor as error:
        raise InvalidTensor(f"{kind} {shown(name)}: {error}") from None


def read_response_options(request: dict[str, Any]) -> ResponseOptions:
    request_id = request.get("id")
    if request_id is not None and not isinstance(request_id, str):
        raise InvalidTensor('"id" must be a string')
    binary = _flag(request, "binary_data_output", False)
    outputs, classes = {}, {}
    if request.get("outputs") is not None:
        for output in named_objects(request, "outputs"):
            with naming("output", output["name"]):
                outputs[output["name"]] = _flag(output, "binary_data", binary)
                _refuse_shared_memory(output)
                if count := _class_count(output):
                    classes[output["name"]] = count
    return ResponseOptions(
        request_id if request_id and request_id.strip() else None, outputs, binary, classes
    )


def read_tensor(item: dict[str, Any]) -> Tensor:
    """The tensor of an input or an output whose data is in the JSON."""
    if item.get("data") is None:
        raise InvalidTensor('it has no "data"')
    return checked(item.get("datatype"), item.get("shape"), item["data"])


def read_input(item: dict[str, Any]) -> Tensor:
    if isinstance(item.get("data"), Tensor):
        decoded: Tensor = item["data"]  # `decode_binary` has checked it.
        return decoded
    _refuse_shared_memory(item)
    if "binary_data_size" in parameters_of(item):
        raise InvalidTensor(f"binary data needs the header {LENGTH_HEADER}")
    tensor = read_tensor(item)
    if tensor.datatype == "BYTES":
        for index, value in enumerate(tensor.data):
            if not isinstance(value, (str, bytes, dict)):
                raise InvalidTensor(f"element {index} is {shown(value)}, which does not fit BYTES")
    return tensor


def json_size(header: object, body_size: int) -> int:
    """The size of a binary request's JSON, from the value of its length header."""
    length = str(header).strip()
    if not (length.isascii() and length.isdigit() and len(length) < 20) or int(length) > body_size:
        raise InvalidTensor(f"{LENGTH_HEADER} must be from 0 to {body_size}, not {shown(header)}")
    return int(length)


def binary_size(item: dict[str, Any], left: int) -> int:
    """Check an input that has raw data, and return its size. `left` raw bytes are not yet taken."""
    _refuse_shared_memory(item)
    size = item["parameters"]["binary_data_size"]
    if type(size) is not int or not 0 <= size <= left:
        raise InvalidTensor(f"its binary_data_size is {shown(size)}, but {left} bytes are left")
    if item.get("data") is not None:
        raise InvalidTensor('it has both "data" and binary data')
    check_datatype(item.get("datatype"))
    return size


def check_all_taken(left: int) -> None:
    if left:
        raise InvalidTensor(f"the body's last {left} bytes belong to no input")


def decode_binary(
    body: bytes | bytearray,
    json_length: object,
    string: Callable[[bytes], object],
    *,
    keep_arrays: bool = False,
) -> dict[str, Any]:
    """Decode a binary request into the dict that its JSON form would give, with flat data.

    `string` converts each BYTES element. With `keep_arrays`, an input's `data` may instead be a
    checked `Tensor` that holds an array, which `read_input` accepts as it is.
    """
    length = json_size(json_length, len(body))
    request = json_object(body[:length], f"the start of the body ({length} bytes)")
    rest = memoryview(body)[length:]
    for item in named_objects(request, "inputs"):
        with naming("input", item["name"]):
            if "binary_data_size" in parameters_of(item):
                rest = _take_binary(item, rest, string, keep_arrays)
            else:
                item["data"] = read_input(item).data
    check_all_taken(len(rest))
    return request


def text_or_bytes(element: bytes) -> str | bytes:
    try:
        return element.decode()
    except UnicodeError:
        return element


def base64_text(element: bytes) -> str:
    return base64.b64encode(element).decode()


def _take_binary(
    item: dict[str, Any], rest: memoryview, string: Callable[[bytes], object], keep_arrays: bool
) -> memoryview:
    """Moves the input's bytes into its `data`, and returns those that follow."""
    size = binary_size(item, len(rest))
    del item["parameters"]["binary_data_size"]
    if not item["parameters"]:
        del item["parameters"]
    datatype = item["datatype"]
    values = raw.unpack(datatype, rest[:size])
    if datatype == "BYTES":
        if len(values) != 1:
            fit_shape(item.get("shape"), len(values))
        item["data"] = list(map(string, values))
        return rest[size:]
    shape = fit_shape(item.get("shape"), len(values))
    if not isinstance(values, list):
        values = Tensor(datatype, shape, values) if keep_arrays else values.tolist()
    item["data"] = values
    return rest[size:]


def _refuse_shared_memory(item: dict[str, Any]) -> None:
    for name in _SHARED_MEMORY:
        if name in parameters_of(item):
            raise InvalidTensor(
                f"the parameter {name} is not supported; tensors must travel in the message"
            )


def _class_count(output: dict[str, Any]) -> int:
    count = parameters_of(output).get("classification", 0)
    if type(count) is not int or count < 0:
        raise InvalidTensor("the parameter classification must be a number of classes")
    return count


def _flag(item: dict[str, Any], name: str, default: bool) -> bool:
    value = parameters_of(item).get(name, default)
    if not isinstance(value, bool):
        raise InvalidTensor(f"the parameter {name} must be true or false")
    return value
