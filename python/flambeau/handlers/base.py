"""The handler that most others extend: load a PyTorch model, then run three stages per batch.

Each method imports torch for itself, so a subclass that replaces them all runs without it on a CPU.
"""

from __future__ import annotations

import abc
import contextlib
import importlib
import logging
import os
import time
from collections.abc import Callable
from typing import Any, NoReturn

from flambeau.acceleration.offer import Offer
from flambeau.files.model_files import manifest_field
from flambeau.handlers import profiling
from flambeau.handlers.explanations import input_and_target
from flambeau.handlers.labels import load_label_mapping
from flambeau.handlers.timer import timed
from flambeau.loading import compiling, exported, onnx_session
from flambeau.loading.classes import class_names, list_classes_from_module, most_derived
from flambeau.loading.device import choose_device
from flambeau.loading.torch_compat import restore_torchscript
from flambeau.loading.worker_gpu import request_set_up, set_up_torch

logger = logging.getLogger(__name__)

# Most handlers replace `initialize`, and count on TorchServe having done this at import.
request_set_up()


class BaseHandler(abc.ABC):  # noqa: B024 (subclasses mix it with other abstract classes)
    """The base of most handlers.

    Subclasses often skip `__init__` or `initialize`, so no method may rely on either having run.
    """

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
        self.device, self.map_location = choose_device(context.system_properties.get("gpu_id"))
        set_up_torch(self.device.index if self.device.type == "cuda" else None)

        model_dir = context.system_properties.get("model_dir")
        self.manifest = context.manifest
        weights = manifest_field(self.manifest, "serializedFile")
        self.model_pt_path = os.path.join(model_dir, weights) if weights else None
        self._load_any_model(model_dir, manifest_field(self.manifest, "modelFile"))
        self.mapping = load_label_mapping(os.path.join(model_dir, "index_to_name.json"))
        self.initialized = True

    def _load_any_model(self, model_dir: str, model_file: str | None) -> None:
        path = self.model_pt_path or ""
        config = getattr(self, "model_yaml_config", None)
        if model_file:
            self.model = self._load_pickled_model(model_dir, model_file, self.model_pt_path)
            self.model.to(self.device)
            self.model.eval()
        elif path.endswith(".pt"):
            self.model = self._load_torchscript_model(path)
            self.model.eval()
        elif path.endswith(".onnx"):
            self.model = onnx_session.setup_ort_session(path, self.map_location, self.device.index)
        elif path.endswith(".pt2"):
            self.model = exported.load_package(path, self.device)
        elif path.endswith(".so"):
            self.model = self._load_torch_export_aot_compile(path)
        elif path.endswith(".pth"):
            self.model = self._load_whole_model(path).eval()
        else:
            raise RuntimeError(
                "No model weights could be loaded: the archive needs either a --model-file, "
                "or a --serialized-file that ends in .pt, .pth, .pt2, .onnx or .so"
            )
        self.model = compiling.optimize(self.model, config)

    def _load_torch_export_aot_compile(self, model_so_path: str) -> Any:
        return exported.load_library(model_so_path, self.device)

    def _load_torchscript_model(self, model_pt_path: str) -> Any:
        import torch

        if exported.is_pickled(model_pt_path):
            return self._load_whole_model(model_pt_path)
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

        from flambeau.loading.weights import build_with_weights

        if not os.path.isfile(os.path.join(model_dir, model_file)):
            raise RuntimeError(f"Missing the model.py file: the archive has no {model_file}")
        module = importlib.import_module(model_file.split(".")[0])

        def build() -> Any:
            classes = most_derived(
                list_classes_from_module(module, torch.nn.Module)
                or list_classes_from_module(module)
            )
            if len(classes) != 1:
                raise ValueError(
                    f"Expected only one class as model definition; {model_file} has "
                    f"{class_names(classes)}. Import the model's parts from another file"
                )
            return classes[0]()

        if not model_pt_path:
            return build()
        return build_with_weights(build, model_pt_path, model_dir, self.device)

    def _load_whole_model(self, path: str) -> Any:
        """Load what `torch.save(model, path)` wrote."""
        from flambeau.loading.weights import build_with_weights

        def refuse() -> NoReturn:
            raise RuntimeError(
                f"No model weights could be loaded: {os.path.basename(path)} is neither "
                "TorchScript nor a whole model. A state dict needs a --model-file that defines it"
            )

        return build_with_weights(refuse, path, os.path.dirname(path), self.device)

    def handle(self, data: Any, context: Any) -> Any:
        started = time.perf_counter()
        self.context = context
        if self._is_describe():
            output = [self.describe_handle()]
        elif profiling.is_profiling():
            output, _ = self._infer_with_profiler(data)
        else:
            output = self._run_stages(data, contextlib.nullcontext)
        elapsed_ms = round((time.perf_counter() - started) * 1000, 2)
        context.metrics.add_time("HandlerTime", elapsed_ms, None, "ms")
        return output

    def _run_stages(self, data: Any, stage: Callable[[str], Any]) -> Any:
        """Run the stages in order, each inside the context manager that `stage(name)` gives."""
        with stage("preprocess"):
            prepared = self.preprocess(data)
        if self._is_explain():
            with stage("explain"):
                return self.explain_handle(prepared, data)
        with stage("inference"):
            output = self.inference(prepared)
        with stage("postprocess"):
            return self.postprocess(output)

    def _infer_with_profiler(self, data: Any) -> tuple[Any, Any]:
        from torch.profiler import record_function

        context = getattr(self, "context", None)
        name = manifest_field(getattr(context, "manifest", None), "modelName")
        name = name or getattr(context, "model_name", "model")
        with profiling.profiled(getattr(self, "profiler_args", None), name) as profile:
            output = self._run_stages(data, record_function)
        return output, profile

    @timed
    def preprocess(self, data: Any) -> Any:
        import torch

        return torch.as_tensor(data, device=self.device)

    @timed
    def inference(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        import torch

        if onnx_session.is_session(self.model):
            return onnx_session.run_session(self.model, data, *args, **kwargs)
        with torch.inference_mode():
            if isinstance(data, list):  # Tensors of different sizes
                return self.model([item.to(self.device) for item in data], *args, **kwargs)
            return self.model(data.to(self.device), *args, **kwargs)

    @timed
    def postprocess(self, data: Any) -> Any:
        return data.tolist()

    def describe_handle(self) -> Any:
        """Override to add a JSON object to the model's description."""
        return None

    def explain_handle(self, data_preprocess: Any, raw_data: Any) -> Any:
        """Explain each request's own target with `get_insights`, which a subclass provides."""
        import torch

        get_insights = self.get_insights  # type: ignore[attr-defined]
        requests = [input_and_target(row) for row in raw_data]
        with torch.enable_grad():
            if len(requests) == 1:
                return get_insights(data_preprocess, *requests[0])
            parts = self._split_batch(data_preprocess, len(requests))
            if parts is not None:
                return [get_insights(part, *request)[0] for part, request in zip(parts, requests)]
            # `get_insights` takes a single target, so run the whole batch once for each request.
            return [
                get_insights(data_preprocess, *request)[i] for i, request in enumerate(requests)
            ]

    def _split_batch(self, prepared: Any, size: int) -> Any:
        """Split what `preprocess` returned into `size` batches of one. None if unable to."""
        return None

    def _acceleration_offer(self) -> Offer:
        """The worker asks for this after `initialize`, if the model is to be accelerated."""
        return Offer(getattr(self, "model", None))

    def get_device(self) -> Any:
        return self.device

    def _is_describe(self) -> bool:
        return self._is_kind("describe")

    def _is_explain(self) -> bool:
        self.explain = self._is_kind("explain")
        return self.explain

    def _is_kind(self, header: str) -> bool:
        """Whether this is a describe or an explain batch, as `header` says.

        The server never mixes kinds of request in a batch, so checking the first is enough.
        """
        context = getattr(self, "context", None)
        return context is not None and context.get_request_header(0, header) == "True"
