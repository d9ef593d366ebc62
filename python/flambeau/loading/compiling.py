"""Speed a model up with `torch.compile` or IPEX, as its settings ask."""

from __future__ import annotations

import enum
import importlib
import importlib.util
import logging
import os
from collections.abc import Mapping
from typing import Any

logger = logging.getLogger(__name__)

# Importing one of these registers its backend, and the operators that its saved models call.
_BACKEND_MODULES = ("openvino.torch", "torch_tensorrt")


class PT2Backend(str, enum.Enum):
    """The backends that TorchServe knows. Flambeau accepts any that torch does."""

    EAGER = "eager"
    AOT_EAGER = "aot_eager"
    INDUCTOR = "inductor"
    NVFUSER = "nvfuser"
    AOT_NVFUSER = "aot_nvfuser"
    AOT_CUDAGRAPHS = "aot_cudagraphs"
    OFI = "ofi"
    FX2TRT = "fx2trt"
    ONNXRT = "onnxrt"
    IPEX = "ipex"
    TORCHXLA_TRACE_ONCE = "torchxla_trace_once"
    OPENVINO = "openvino"
    TENSORRT = "tensorrt"
    HPU_BACKEND = "hpu_backend"


def check_valid_pt2_backend(backend: str) -> bool:
    """Whether `backend` is a `PT2Backend`, or one that this torch has."""
    if backend in list(PT2Backend):
        return True
    import torch

    is_known = backend in torch.compiler.list_backends(exclude_tags=())
    if not is_known:
        logger.warning("%s is not a torch.compile backend", backend)
    return is_known


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def import_backends() -> None:
    for name in _BACKEND_MODULES:
        if is_installed(name.partition(".")[0]):
            try:
                importlib.import_module(name)
            # It may be built for another torch. Most models never use it.
            except Exception as error:
                logger.warning("%s is installed but cannot be imported: %s", name, error)


def compile_options(model_yaml_config: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The arguments for `torch.compile` that the YAML's `pt2` gives, or None for no compiling."""
    settings = (model_yaml_config or {}).get("pt2")
    if settings is None:
        return None
    if isinstance(settings, str):
        return {"backend": settings}
    if not isinstance(settings, Mapping):
        raise ValueError("pt2 must be a backend's name, or settings such as `compile:`")
    if "compile" not in settings:
        return None if "export" in settings else dict(settings)
    if not isinstance(settings["compile"], (Mapping, type(None))):
        raise ValueError("pt2.compile must hold settings, such as `enable: true`")
    options = dict(settings["compile"] or {})
    return options if options.pop("enable", True) else None


def optimize(model: Any, model_yaml_config: Mapping[str, Any] | None) -> Any:
    """The compiled model, or else the one that IPEX makes, or else `model`."""
    import torch

    options = compile_options(model_yaml_config)
    if options is not None:
        try:
            compiled = torch.compile(model, **options)
        except Exception as error:
            logger.warning("The model runs uncompiled, because torch.compile failed: %s", error)
        else:
            summary = ", ".join(f"{key} {value}" for key, value in options.items())
            logger.info("Compiled model with %s", summary or "the default settings")
            return compiled
    if is_ipex_enabled() and isinstance(model, torch.nn.Module):
        ipex = importlib.import_module("intel_extension_for_pytorch")
        return ipex.optimize(model.to(memory_format=torch.channels_last))
    if _wants_ipex() and not is_ipex_enabled():
        logger.warning("ipex_enable has no effect: intel_extension_for_pytorch is not installed")
    return model


def is_ipex_enabled() -> bool:
    return _wants_ipex() and is_installed("intel_extension_for_pytorch")


def _wants_ipex() -> bool:
    return os.environ.get("TS_IPEX_ENABLE") == "true"
