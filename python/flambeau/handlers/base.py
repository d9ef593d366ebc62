"""The handler that most others extend: load a PyTorch model, then run three steps per batch.

Each method imports torch for itself, so a subclass that replaces them all runs without it.
"""

from __future__ import annotations

import abc
import importlib
import logging
import os
import time
from typing import Any

from flambeau.classes import class_names, list_classes_from_module, most_derived
from flambeau.handlers.device import allow_tensor_cores, choose_device
from flambeau.handlers.labels import load_label_mapping
from flambeau.handlers.timer import timed
from flambeau.model_files import manifest_field
from flambeau.torch_compat import restore_torchscript

logger = logging.getLogger(__name__)


class BaseHandler(abc.ABC):  # noqa: B024 (subclasses mix it with other abstract classes)
    """Subclasses often skip `__init__` or `initialize`, so no method may rely on either."""

    def __init__(self) -> None:
        self.model: Any = None
        self.mapping: dict[str, str] | None = None
        self.device: Any = None
        self.context: Any = None
        self.model_pt_path: str | None = None
        self.manifest: dict[str, Any] | None = None
        self.map_location: str | None = None
        self.initialized = False
        self.explain = False
        self.target = 0
        self.profiler_args: dict[str, Any] = {}

    def initialize(self, context: Any) -> None:
        """Choose the device, then load the model and its labels."""
        if hasattr(context, "model_yaml_config"):
            self.model_yaml_config = context.model_yaml_config
            if "pt2" in (self.model_yaml_config or {}):
                logger.warning("The pt2 settings are ignored: the model runs uncompiled")
        self.device, self.map_location = choose_device(context.system_properties.get("gpu_id"))
        allow_tensor_cores(self.device)

        model_dir = context.system_properties.get("model_dir")
        self.manifest = context.manifest
        weights = manifest_field(self.manifest, "serializedFile")
        self.model_pt_path = os.path.join(model_dir, weights) if weights else None
        model_file = manifest_field(self.manifest, "modelFile")
        if model_file:
            self.model = self._load_pickled_model(model_dir, model_file, self.model_pt_path)
            self.model.to(self.device)
        elif self.model_pt_path and self.model_pt_path.endswith(".pt"):
            self.model = self._load_torchscript_model(self.model_pt_path)
        else:
            raise RuntimeError(
                "No model weights could be loaded: the archive needs either a --model-file, "
                "or a TorchScript --serialized-file whose name ends in .pt"
            )
        self.model.eval()

        self.mapping = load_label_mapping(os.path.join(model_dir, "index_to_name.json"))
        self.initialized = True

    def _load_torchscript_model(self, model_pt_path: str) -> Any:
        import torch

        restore_torchscript(torch)  # A handler's own tests run outside a worker.
        load = getattr(torch.jit, "load", None)
        if load is None:
            raise RuntimeError(
                f"torch {torch.__version__} cannot load TorchScript. Install an older torch, "
                "or package a state dict with a --model-file"
            )
        return load(model_pt_path, map_location=self.device)

    def _load_pickled_model(
        self, model_dir: str, model_file: str, model_pt_path: str | None
    ) -> Any:
        """Build the model that `model_file` defines, and give it the saved weights, if any."""
        import torch

        if not os.path.isfile(os.path.join(model_dir, model_file)):
            raise RuntimeError(f"Missing the model.py file: the archive has no {model_file}")
        module = importlib.import_module(model_file.split(".")[0])
        classes = most_derived(
            list_classes_from_module(module, torch.nn.Module) or list_classes_from_module(module)
        )
        if len(classes) != 1:
            raise ValueError(
                f"Expected only one class as model definition; {model_file} has "
                f"{class_names(classes)}. Import the model's parts from another file"
            )
        model = classes[0]()
        if model_pt_path:
            model.load_state_dict(torch.load(model_pt_path, map_location=self.device))
        return model

    def handle(self, data: Any, context: Any) -> Any:
        started = time.perf_counter()
        self.context = context
        if self._is_describe():
            output = [self.describe_handle()]
        else:
            prepared = self.preprocess(data)
            if self._is_explain():
                output = self.explain_handle(prepared, data)
            else:
                output = self.postprocess(self.inference(prepared))
        elapsed_ms = round((time.perf_counter() - started) * 1000, 2)
        context.metrics.add_time("HandlerTime", elapsed_ms, None, "ms")
        return output

    @timed
    def preprocess(self, data: Any) -> Any:
        import torch

        return torch.as_tensor(data, device=self.device)

    @timed
    def inference(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        import torch

        with torch.inference_mode():
            return self.model(data.to(self.device), *args, **kwargs)

    @timed
    def postprocess(self, data: Any) -> Any:
        return data.tolist()

    def describe_handle(self) -> Any:
        """Override to add a JSON object to the model's description."""
        return None

    def explain_handle(self, data_preprocess: Any, raw_data: Any) -> Any:
        """Explain the batch with `get_insights`, which a subclass has to provide."""
        import torch

        inputs, target = None, 0
        row = raw_data[0]
        if isinstance(row, dict):
            inputs = row.get("data") or row.get("body")
            target = row.get("target") or 0
        with torch.enable_grad():
            return self.get_insights(data_preprocess, inputs, target)  # type: ignore[attr-defined]

    def get_device(self) -> Any:
        return self.device

    def _is_describe(self) -> bool:
        return self._is_kind("describe")

    def _is_explain(self) -> bool:
        self.explain = self._is_kind("explain")
        return self.explain

    def _is_kind(self, header: str) -> bool:
        """The server never mixes kinds in a batch, so the first request speaks for all."""
        context = getattr(self, "context", None)
        return context is not None and context.get_request_header(0, header) == "True"
