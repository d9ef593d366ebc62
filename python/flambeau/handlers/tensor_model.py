"""Serve a torch program by the Open Inference Protocol, with no code of its own."""

from __future__ import annotations

from typing import Any

import torch

from flambeau.batch.failures import batch_failure, fail_request
from flambeau.errors import PredictionException
from flambeau.handlers.base import BaseHandler
from flambeau.handlers.joining import Joiner, Tensors
from flambeau.handlers.torch_program import name_outputs, read_program
from flambeau.loading import compiling, exported
from flambeau.loading.worker_gpu import lasting_cuda_error
from flambeau.tensors.declared import read_signature

_OUT_OF_MEMORY = 507


class TensorModel(BaseHandler):
    """The worker always puts this handler behind the envelope `tensors`."""

    def initialize(self, context: Any) -> None:
        self._declared = read_signature(context.model_yaml_config)
        super().initialize(context)
        self._joiner = Joiner(self._run, self._program.signature)
        context.tensor_signature = self._program.signature

    def _load_any_model(self, model_dir: str, model_file: str | None) -> None:
        path = self.model_pt_path or ""
        if path.lower().endswith(".pt2"):
            model = exported.load_package(path, self.device)
        elif exported.is_torchscript(path):
            model = self._load_torchscript_model(path).eval()
        else:
            raise ValueError(
                f"{path.rpartition('/')[2] or 'The serialized file'} is not TorchScript. A state "
                "dict from torch.save has weights but no code: save the model with "
                "torch.export.save as a .pt2 file, or serve a handler.py that builds it"
            )
        self._program = read_program(model, self._declared, path.lower().endswith(".pt2"))
        self.model = compiling.optimize(model, self.model_yaml_config)

    def handle(self, data: Any, context: Any) -> Any:
        self.context = context
        if not any(data) and self._is_describe():
            return [self.describe_handle()]
        requests = {}
        for index, arrays in enumerate(data):
            try:
                requests[index] = {name: self._tensor(name, x) for name, x in arrays.items()}
            except PredictionException as error:
                fail_request(context, index, error)
        results: list[Any] = [b""] * len(data)
        with torch.inference_mode():
            for index, result in self._joiner.run(requests).items():
                if isinstance(result, Exception):
                    if lasting_cuda_error():
                        raise result  # The worker exits when a whole batch fails in this state.
                    fail_request(context, index, _request_error(result))
                else:
                    results[index] = result
        return results

    def _tensor(self, name: str, array: Any) -> torch.Tensor:
        try:
            tensor = torch.from_numpy(array).to(self.device)
        except TypeError:
            message = f"Invalid request: input {name!r}: a torch model cannot take its datatype"
            raise PredictionException(message, 400) from None
        is_bf16 = (self._program.signature.inputs or {})[name].datatype == "BF16"
        return tensor.bfloat16() if is_bf16 else tensor

    def _run(self, inputs: Tensors) -> Tensors:
        args, kwargs = self._program.arguments(inputs)
        return name_outputs(self.model(*args, **kwargs), list(self._declared.outputs or ()))


def _request_error(error: Exception) -> Exception:
    """A model that fails on one request alone is taken to have refused that request's tensors."""
    if isinstance(error, PredictionException) or batch_failure(error).status == _OUT_OF_MEMORY:
        return error
    # TorchScript puts the model's source before the message.
    reason = (str(error).strip() or type(error).__name__).splitlines()[-1]
    return PredictionException(f"The model failed on this request: {reason}", 400)
