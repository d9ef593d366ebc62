"""The handler of a SageMaker model with no manifest. It runs the inference script's hooks."""

from __future__ import annotations

import os
from typing import Any

from flambeau.batch.failures import (
    batch_failure,
    clean_text,
    fail_request,
    log_failure,
    valid_status,
)
from flambeau.batch.rows import seen_as
from flambeau.context import Context
from flambeau.errors import PredictionException
from flambeau.sagemaker import formats
from flambeau.sagemaker.hooks import load_hooks


class ScriptHandler:
    def initialize(self, context: Context) -> None:
        folder = context.system_properties["model_dir"]
        self._hooks = hooks = load_hooks(folder, context)
        needed = ["model_fn"] if "transform_fn" in hooks else ["model_fn", "input_fn", "predict_fn"]
        if missing := [name for name in needed if name not in hooks]:
            from flambeau.sagemaker.torch_defaults import TorchDefaults

            defaults = TorchDefaults(context.system_properties["gpu_id"])
            hooks.update({name: getattr(defaults, name) for name in missing})
        hooks.setdefault("output_fn", formats.encode)
        hooks.setdefault("transform_fn", self._transform)
        self._accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT") or formats.JSON

        if "pre_model_fn" in hooks:
            hooks["pre_model_fn"](folder)
        self._model = hooks["model_fn"](folder)
        if "model_warmup_fn" in hooks:
            hooks["model_warmup_fn"](folder, self._model)

    def handle(self, data: list[dict[str, Any]], context: Context) -> list[Any]:
        """Run the hooks on one request at a time, which they see at position 0 of the context."""
        answers = []
        for index, row in enumerate(data):
            with seen_as(context, [index]):
                try:
                    answers.append(self._answer(row.get("body", bytearray()), context))
                except Exception as error:
                    log_failure(f"Request {context.get_request_id()} raised an exception", error)
                    status, message = _status_and_message(error)
                    fail_request(context, 0, error, status=status, message=message)
                    answers.append(b"")
        return answers

    def _answer(self, body: Any, context: Context) -> Any:
        content_type = context.get_request_header(0, "Content-Type")
        accept = context.get_request_header(0, "Accept")
        if not accept or accept == "*/*":
            accept = self._accept
        # Scripts rely on this rule of AWS's toolkit: the body is text only for exactly these two
        # content types. With a charset parameter added, it stays bytes.
        if content_type in (formats.JSON, formats.CSV) and isinstance(body, bytearray):
            try:
                body = body.decode()
            except UnicodeDecodeError as error:
                raise PredictionException(f"A body of {content_type} must be UTF-8", 400) from error
        answer = self._hooks["transform_fn"](self._model, body, content_type, accept)
        if isinstance(answer, tuple):
            answer, answer_type = answer[:2]
            context.set_response_content_type(0, answer_type)
        elif not any(name.lower() == "content-type" for name in context.get_response_headers(0)):
            context.set_response_content_type(0, accept)
        return answer

    def _transform(self, model: Any, body: Any, content_type: str | None, accept: str) -> Any:
        hooks = self._hooks
        prediction = hooks["predict_fn"](hooks["input_fn"](body, content_type), model)
        return hooks["output_fn"](prediction, accept)


def _status_and_message(error: Exception) -> tuple[int, str]:
    status, message, _, _ = batch_failure(error)
    # The toolkit's error class is recognised by its name, since the toolkit may not be installed.
    if any(base.__name__ == "BaseInferenceToolkitError" for base in type(error).__mro__):
        status = valid_status(getattr(error, "status_code", None)) or 500
        message = getattr(error, "message", message)
    elif status == 503 and not isinstance(error, PredictionException):
        status = 500  # SageMaker's clients take a 500 to mean that the model itself failed.
    return status, clean_text(message)
