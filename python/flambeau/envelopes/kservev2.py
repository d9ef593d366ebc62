"""The envelope of KServe's v2 protocol, the Open Inference Protocol."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flambeau.batch.failures import fail_request, processor_at
from flambeau.batch.rows import is_success
from flambeau.envelopes.base import BaseEnvelope, payload_object
from flambeau.errors import PredictionException
from flambeau.files.model_files import manifest_field
from flambeau.tensors.inferring import is_named_tensors, to_tensor
from flambeau.tensors.tensor import InvalidTensor, Tensor, list_count, nest, shown
from flambeau.tensors.v2_request import (
    ResponseOptions,
    bad_request,
    named_objects,
    naming,
    read_input,
    read_response_options,
)
from flambeau.tensors.v2_response import Output, invalid_response, respond


class KServev2Envelope(BaseEnvelope):
    """Gives the handler one row for each input tensor.

    The handler returns one output for each row, or one dict of named outputs for each request.
    """

    _asked: Sequence[ResponseOptions] = (ResponseOptions(),)

    def parse_input(self, data: Any) -> Any:
        try:
            requests = [payload_object(row) for row in data]
            self._asked = [read_response_options(request) for request in requests]
            inputs = [_rows(request) for request in requests]
        except InvalidTensor as error:
            raise bad_request(error) from None
        self._counts = list(map(len, inputs))
        rows = [row for rows in inputs for row in rows]
        if self.context is not None:
            self.context.input_names = [row["name"] for row in rows]
            vars(self.context).pop("input_request_id", None)
            if len(requests) == 1 and self._asked[0].id:
                self.context.input_request_id = self._asked[0].id
        return rows

    def format_output(self, data: Any) -> Any:
        if not isinstance(data, (list, tuple)):
            raise PredictionException("Invalid model predict output", 503)
        names: list[Sequence[str]]
        if self._is_one_per_request(data):
            shares, names = [[result] for result in data], [[]] * len(data)
        else:
            # Take the names from the context, where the handler may have changed them.
            shares, names = (
                self._shares(data),
                self._shares(getattr(self.context, "input_names", [])),
            )
        if len(shares) != len(self._asked):
            raise PredictionException("number of batch response mismatched", 503)
        return [self._response(index, *share) for index, share in enumerate(zip(shares, names))]

    def _lines_up(self, results: Any) -> bool:
        return super()._lines_up(results) or self._is_one_per_request(results)

    def _is_one_per_request(self, results: Any) -> bool:
        is_enough = isinstance(results, (list, tuple)) and len(results) == len(self._asked)
        return is_enough and all(map(is_named_tensors, results))

    def _response(self, index: int, results: Sequence[Any], names: Sequence[str]) -> Any:
        context, asked = self.context, self._asked[index]
        manifest = getattr(context, "manifest", None)
        head = {
            "id": asked.id or (getattr(context, "request_ids", None) or {}).get(index),
            "model_name": manifest_field(manifest, "modelName")
            or getattr(context, "model_name", None),
            "model_version": manifest_field(manifest, "modelVersion"),
        }
        processor = processor_at(context, index)
        headers = processor.get_response_headers() if processor else None
        if processor and not is_success(processor):
            # The results describe an error, so send them all, whichever outputs were asked for.
            asked = ResponseOptions()
        try:
            return respond(head, _outputs(results, names), asked, headers)
        except InvalidTensor as error:
            fail_request(context, index, invalid_response(error))
        except PredictionException as error:
            fail_request(context, index, error)
        return b""


def _rows(request: dict[str, Any]) -> list[dict[str, Any]]:
    rows = []
    elements = lists = 0
    for item in named_objects(request, "inputs"):
        with naming("input", item["name"]):
            tensor = read_input(item)
            elements += len(tensor.data)
            lists += list_count(tensor.shape)
            if lists > _lists_max(elements):
                raise InvalidTensor(
                    f"the shape {tensor.shape} has too many rows for so few elements"
                )
        rows.append({**item, "data": _row_data(tensor, item["data"])})
    if not rows:
        raise InvalidTensor('"inputs" is empty')
    return rows


def _lists_max(elements: int) -> int:
    """How many nested lists a request with this many elements may make.

    Without a limit, a shape such as [1000000000, 0] would fill the memory with empty lists.
    """
    return min(2**16 + 3 * elements, 2**20 + elements // 2)


def _row_data(tensor: Tensor, sent: Any) -> Any:
    values = tensor.data
    if not isinstance(values, list):
        try:
            return values.reshape(tensor.shape).tolist()
        except ValueError:  # NumPy 1 allows only 32 dimensions.
            return nest(values.tolist(), tensor.shape)
    if tensor.datatype == "BYTES" and len(values) == 1:
        return sent[0] if isinstance(sent, list) else sent
    if "INT" not in tensor.datatype and set(map(type, values)) == {int, float}:
        values = list(map(float, values))
    return nest(values, tensor.shape)


def _outputs(results: Sequence[Any], names: Sequence[str]) -> list[Output]:
    outputs = []
    named: set[str] = set()
    for index, result in enumerate(results):
        if not is_named_tensors(result):
            name = names[index] if index < len(names) else f"output-{index}"
            with naming("output", name):
                tensor = to_tensor(result)
            if not isinstance(result, Tensor):
                tensor = Tensor(tensor.datatype, [len(tensor.data)], tensor.data)
            outputs.append(Output(name, tensor))
            continue
        for name, value in result.items():
            if not isinstance(name, str) or name in named:
                raise InvalidTensor(
                    f"outputs need different strings as names, unlike {shown(name)}"
                )
            named.add(name)
            with naming("output", name):
                outputs.append(Output(name, to_tensor(value)))
    return outputs
