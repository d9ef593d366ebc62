"""The envelope whose handler takes and returns one dict of named arrays for each request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from flambeau.batch.encoded import EncodedResult
from flambeau.batch.failures import fail_request
from flambeau.batch.rows import HandlerCall, is_success, run, seen_as, spread
from flambeau.envelopes.base import payload_object
from flambeau.errors import PredictionException
from flambeau.files.model_files import manifest_field
from flambeau.tensors.array_request import Plan, Planner
from flambeau.tensors.array_response import ArrayResponder
from flambeau.tensors.declared import Signature
from flambeau.tensors.inferring import is_named_tensors
from flambeau.tensors.tensor import InvalidTensor
from flambeau.tensors.v2_request import LENGTH_HEADER, bad_request
from flambeau.tensors.v2_response import invalid_response

_JSON_HEADERS = b"content-type\0application/json\0"
_BINARY_HEADERS = b"content-type\0application/octet-stream\0" + LENGTH_HEADER.encode() + b"\0%d\0"

#: A request that was read without error: its position in the batch, its plan, and its own id.
_Accepted = tuple[int, Plan, Any]


class TensorsEnvelope:
    """Serves the Open Inference Protocol with NumPy arrays.

    Unlike the other envelopes, this one works only in a worker. The worker's reader gives it a
    binary body as a tuple of the JSON and the raw bytes, or as the error that kept them apart.
    """

    def __init__(
        self, handle_fn: Callable[[Any, Any], Any], context: Any, signature: Signature
    ) -> None:
        self._handle_fn = handle_fn
        self._signature = signature
        self._planner = Planner(signature)
        head = {"model_name": context.model_name}
        if version := manifest_field(context.manifest, "modelVersion"):
            head["model_version"] = str(version)
        self._responder = ArrayResponder(head, signature)

    def handle(self, data: list[dict[str, Any]], context: Any) -> Any:
        accepted: list[_Accepted] = []
        inputs, parameters = [], []
        for index, row in enumerate(data):
            body = row.get("body")
            try:
                if type(body) is tuple:
                    text, raw = body
                    plan, request_id = self._planner.plan(text, len(raw))
                elif isinstance(body, InvalidTensor):
                    fail_request(context, index, bad_request(body))
                    continue
                elif context.get_request_header(index, "describe") == "True":
                    return self._handle_fn(data, context)
                else:
                    plan, raw = Plan(payload_object(row), None, self._signature), None
                    request_id = plan.asked.id
                inputs.append(plan.inputs(raw))
            except InvalidTensor as error:
                fail_request(context, index, bad_request(error))
                continue
            accepted.append((index, plan, request_id))
            parameters.append(plan.parameters)
        context.request_parameters = parameters
        if len(accepted) < len(data):
            return run(self._answer_some(inputs, accepted, len(data), context))
        results = self._handle_fn(inputs, context)
        if type(results) is not list and isinstance(results, Awaitable):
            return self._answer_later(results, accepted, context)
        return self._answers(results, accepted, context)

    def _answer_some(
        self, inputs: list[Any], accepted: list[_Accepted], size: int, context: Any
    ) -> HandlerCall:
        kept = [index for index, _, _ in accepted]
        with seen_as(context, kept):
            results = (yield self._handle_fn(inputs, context)) if kept else []
        return self._answers(spread(results, kept, size), accepted, context, size)

    async def _answer_later(
        self, results: Awaitable[Any], accepted: list[_Accepted], context: Any
    ) -> Any:
        return self._answers(await results, accepted, context)

    def _answers(self, results: Any, accepted: list[_Accepted], context: Any, size: int = 0) -> Any:
        if not isinstance(results, list) or len(results) != (size or len(accepted)):
            return results  # The worker reports this, as it does for any handler.
        processors = vars(context).get("request_processor")  # Reading it would build it.
        answers = results.copy()  # The handler may keep its list.
        for index, plan, request_id in accepted:
            result = results[index]
            if processors and not is_success(processors[index]):
                if processors[index].failure is not None:
                    answers[index] = b""
                    continue
                if not is_named_tensors(result):
                    continue  # This is the handler's own error message.
            try:
                parts, raw_size = self._responder.respond(
                    plan, request_id or context.get_request_id(index), result
                )
            except InvalidTensor as error:
                fail_request(context, index, invalid_response(error))
                answers[index] = b""
            except PredictionException as error:
                fail_request(context, index, error)
                answers[index] = b""
            else:
                json_size = len(parts[0])
                is_binary = len(parts) > 1 or plan.asked.any_binary
                headers = _BINARY_HEADERS % json_size if is_binary else _JSON_HEADERS
                answers[index] = EncodedResult(headers, parts, json_size + raw_size)
        return answers
