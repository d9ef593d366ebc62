"""Let a handler that knows only v2 JSON serve requests whose tensors are binary."""

from __future__ import annotations

import json
from typing import Any

from flambeau.batch.failures import fail_request
from flambeau.batch.rows import HandlerCall, is_success, run, seen_as, spread
from flambeau.errors import PredictionException
from flambeau.tensors.inferring import to_tensor
from flambeau.tensors.tensor import InvalidTensor, Tensor
from flambeau.tensors.v2_request import (
    LENGTH_HEADER,
    ResponseOptions,
    bad_request,
    base64_text,
    decode_binary,
    json_object,
    named_objects,
    naming,
    parameters_of,
    read_response_options,
    read_tensor,
    text_or_bytes,
)
from flambeau.tensors.v2_response import Output, invalid_response, respond
from flambeau.worker.loader import Handle
from flambeau.worker.wire import TENSORS_BASE64, TensorBatch


def handle_tensors(handle: Handle, rows: TensorBatch, context: Any) -> Any:
    """Call `handle(rows, context)`, converting binary tensors to JSON and the answers back."""
    return run(_answer(handle, rows, context))


def _answer(handle: Handle, rows: TensorBatch, context: Any) -> HandlerCall:
    processors = context.request_processor
    asked: dict[int, ResponseOptions] = {}
    for index, content_type in rows.content_types.items():
        if not isinstance(rows[index]["body"], bytearray):
            continue  # A form had a second field of that name.
        try:
            asked[index] = _decode(rows[index], processors[index], content_type, rows)
        except InvalidTensor as error:
            fail_request(context, index, bad_request(error))
    kept = [index for index, processor in enumerate(processors) if processor.failure is None]
    criteria = context.stopping_criteria
    with seen_as(context, kept):
        results = (yield handle([rows[index] for index in kept], context)) if kept else []
    results = spread(results, kept, len(rows))
    if len(kept) < len(rows) and context.stopping_criteria is not criteria:
        by_position = dict(zip(kept, context.stopping_criteria or ()))
        context.stopping_criteria = [by_position.get(i, lambda _: None) for i in range(len(rows))]
    if not isinstance(results, list) or len(results) != len(rows):
        return results
    results = results.copy()  # The handler may keep its list.
    for index, options in asked.items():
        try:
            if (options.any_binary or options.classes) and is_success(processors[index]):
                results[index] = _encode(results[index], options, processors[index], context)
        except InvalidTensor as error:
            fail_request(context, index, invalid_response(error))
        except PredictionException as error:
            fail_request(context, index, error)
    return results


def _decode(
    row: dict[str, Any], processor: Any, content_type: bytes, batch: TensorBatch
) -> ResponseOptions:
    """Makes the row and its headers those of a JSON request."""
    string = base64_text if content_type == TENSORS_BASE64 else text_or_bytes
    length = processor.get_request_property(LENGTH_HEADER)
    request = decode_binary(row["body"], length, string, keep_arrays=batch.keep_arrays)
    asked = read_response_options(request)
    try:
        row["body"] = (
            bytearray(json.dumps(request, default=base64_text), "ascii")
            if batch.as_text
            else request
        )
    except RecursionError:
        raise InvalidTensor("the JSON is nested too deeply") from None
    headers = processor.get_request_properties()
    for name in list(headers):
        if name.lower() == LENGTH_HEADER.lower():
            del headers[name]
        elif name.lower() == "content-type":
            headers[name] = "application/json"
    headers["body"] = {"content-type": "application/json"}
    return asked


def _encode(result: Any, asked: ResponseOptions, processor: Any, context: Any) -> Any:
    headers = processor.get_response_headers()
    if any(str(name).lower() == LENGTH_HEADER.lower() for name in headers):
        return result  # The envelope, or the handler, has made it binary.
    response = json_object(result, "it")
    head: dict[str, Any] = {"id": asked.id} if asked.id else {}
    head["model_name"] = context.model_name
    for name in ("id", "model_name", "model_version"):
        value = response.get(name)
        if isinstance(value, (str, int, float)):
            head[name] = str(value)
        elif value is not None:
            raise InvalidTensor(f'"{name}" must be a string')
    if parameters := parameters_of(response):
        head["parameters"] = parameters
    outputs = []
    for item in named_objects(response, "outputs"):
        with naming("output", item["name"]):
            outputs.append(Output(item["name"], _output_tensor(item), parameters_of(item)))
    # This handler saw the request's parameters, so it may have classified its outputs itself.
    done = {output.name for output in outputs if output.tensor.datatype == "BYTES"}
    classes = {name: count for name, count in asked.classes.items() if name not in done}
    return respond(head, outputs, asked._replace(classes=classes), headers)


def _output_tensor(item: dict[str, Any]) -> Tensor:
    if hasattr(item.get("data"), "dtype"):
        return to_tensor(Tensor(item.get("datatype", ""), item.get("shape", ""), item["data"]))
    return read_tensor(item)
