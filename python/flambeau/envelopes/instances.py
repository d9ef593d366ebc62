"""The two envelopes whose requests are `{"instances": [...]}`."""

from __future__ import annotations

import base64
import json
from typing import Any

from flambeau.batch.failures import fail_request, processor_at
from flambeau.envelopes.base import BaseEnvelope, payload_object
from flambeau.files.plain_json import plain
from flambeau.tensors.tensor import InvalidTensor
from flambeau.tensors.v2_request import bad_request


class _InstancesEnvelope(BaseEnvelope):
    def parse_input(self, data: Any) -> Any:
        try:
            requests = [self._instances(row) for row in data]
        except InvalidTensor as error:
            raise bad_request(error) from None
        self._counts = list(map(len, requests))
        return [instance for instances in requests for instance in instances]

    def _instances(self, row: dict[str, Any]) -> list[Any]:
        instances = (row if "instances" in row else payload_object(row)).get("instances")
        if not isinstance(instances, list) or not instances:
            raise InvalidTensor('"instances" must be a list that is not empty')
        return instances


class KServeEnvelope(_InstancesEnvelope):
    """KServe's v1 protocol."""

    def format_output(self, data: Any) -> Any:
        member = "explanations" if self._is_kind("explain") else "predictions"
        return [{member: results} for results in self._shares(data)]


class JSONEnvelope(_InstancesEnvelope):
    """The format of TensorFlow Serving and Vertex AI, in which `{"b64": ...}` stands for bytes."""

    def format_output(self, data: Any) -> Any:
        return [self._answer_text(*share) for share in enumerate(self._shares(data))]

    def _instances(self, row: dict[str, Any]) -> list[Any]:
        instances = super()._instances(row)
        return list(map(_with_bytes, instances)) if isinstance(instances[0], dict) else instances

    def _answer_text(self, index: int, results: Any) -> str:
        try:
            text = _predictions_text(results)
        except (TypeError, ValueError, RecursionError) as error:
            message = "Unsupported model output data type."
            fail_request(self.context, index, error, status=503, message=message)
            return ""
        if processor := processor_at(self.context, index):
            headers = processor.get_response_headers()
            if not any(str(name).lower() == "content-type" for name in headers):
                headers["content-type"] = "application/json"
        return text


def _predictions_text(results: Any) -> str:
    try:
        return json.dumps({"predictions": results})
    except TypeError:  # Only now, since the copy takes much longer than the encoding.
        return json.dumps({"predictions": plain(results)})


def _with_bytes(instance: Any) -> Any:
    instance = _decoded(instance)
    if isinstance(instance, dict):
        return {name: _decoded(value) for name, value in instance.items()}
    return instance


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict) or value.keys() != {"b64"}:
        return value
    try:
        return base64.b64decode(value["b64"])
    except (TypeError, ValueError):
        raise InvalidTensor('a "b64" member is not base64') from None
