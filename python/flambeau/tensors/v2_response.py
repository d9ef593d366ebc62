"""Write a v2 inference response, as JSON or as the binary extension's body."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from flambeau.errors import PredictionException
from flambeau.files.plain_json import plain
from flambeau.tensors import raw
from flambeau.tensors.classification import classify
from flambeau.tensors.tensor import InvalidTensor, Tensor, as_list, shown
from flambeau.tensors.v2_request import LENGTH_HEADER, ResponseOptions, naming


class Output(NamedTuple):
    name: str
    tensor: Tensor  # Its data is a flat list or array, which has been checked against its shape.
    parameters: dict[str, Any] | None = None


def respond(
    head: dict[str, Any],
    outputs: list[Output],
    asked: ResponseOptions,
    headers: dict[str, Any] | None,
) -> Any:
    """The response: the members of `head`, and the outputs that were asked for.

    It is a dict, unless binary outputs were asked for. Then it is bytes, and `headers` is updated
    to describe them. Without `headers`, it is always a dict.
    """
    is_binary = headers is not None and asked.any_binary
    described, parts = describe(outputs, asked, is_binary=is_binary)
    response = {**head, "outputs": described}
    if headers is None or not is_binary:
        return response
    text = compact_json(response)
    for key in [key for key in headers if str(key).lower() == "content-type"]:
        del headers[key]
    headers.update({"content-type": "application/octet-stream", LENGTH_HEADER: str(len(text))})
    return b"".join([text, *parts])


def describe(
    outputs: list[Output], asked: ResponseOptions, *, is_binary: bool
) -> tuple[list[dict[str, Any]], list[bytes | memoryview]]:
    """The JSON objects of the outputs that were asked for, and the raw data of the binary ones."""
    described, parts = [], []
    for name, tensor, parameters in _select(outputs, asked):
        if name in asked.classes:
            tensor = classify(name, tensor, asked.classes[name])
        item: dict[str, Any] = {"name": name, "datatype": tensor.datatype}
        with naming("output", name):
            if is_binary and asked.outputs.get(name, asked.binary):
                parts.append(_packed(tensor))
                parameters = {**(parameters or {}), "binary_data_size": len(parts[-1])}
            else:
                item["data"] = _json_data(tensor)
        item["shape"] = list(tensor.shape)
        if parameters:
            item["parameters"] = parameters
        described.append(item)
    return described, parts


def compact_json(response: dict[str, Any]) -> bytes:
    try:
        return json.dumps(response, separators=(",", ":"), default=plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidTensor(f"JSON cannot hold it ({type(error).__name__})") from error


def invalid_response(error: InvalidTensor) -> PredictionException:
    return PredictionException(f"The handler's answer is not a valid v2 response: {error}", 500)


def _select(outputs: list[Output], asked: ResponseOptions) -> list[Output]:
    if not asked.outputs:
        return outputs
    by_name: dict[str, list[Output]] = {}
    for output in outputs:
        by_name.setdefault(output.name, []).append(output)
    for name in asked.outputs:
        if name not in by_name:
            message = f"There is no output {shown(name)}; the model gave {shown(list(by_name))}"
            raise PredictionException(message, 400)
    return [output for name in asked.outputs for output in by_name[name]]


def _packed(tensor: Tensor) -> bytes | memoryview:
    try:
        return raw.pack(tensor.datatype, tensor.data)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidTensor(
            f"an element is not bytes, text or JSON ({type(error).__name__})"
        ) from error


def _json_data(tensor: Tensor) -> Any:
    if tensor.datatype != "BYTES":
        return as_list(tensor.data)
    try:
        return [x.decode() if isinstance(x, (bytes, bytearray)) else x for x in tensor.data]
    except UnicodeError:
        raise InvalidTensor(
            "JSON cannot hold bytes that are not UTF-8; ask for binary_data"
        ) from None
