"""Run a handler's model with DeepSpeed's inference engine."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from flambeau.handlers.base import BaseHandler
from flambeau.loading.device import choose_device

# A folder often holds the same weights in several formats, so only the first one found is listed.
_WEIGHT_SUFFIXES = (".bin", ".safetensors", ".pt")
# What transformers' Trainer saves beside the weights
_NOT_WEIGHTS = {"training_args", "optimizer", "scheduler", "scaler"}


class BaseDeepSpeedHandler(BaseHandler):
    """Only chooses the device. A subclass loads its model, and passes it to `get_ds_engine`."""

    def initialize(self, ctx: Any) -> None:
        if _runs_on_cpu(ctx):
            _prepare_for_cpu()  # The subclass may start DeepSpeed before it asks for the engine.
            self.device = "cpu"
        else:
            self.device = int(os.environ.get("LOCAL_RANK", 0))


def get_ds_engine(model: Any, ctx: Any) -> Any:
    """DeepSpeed's engine for `model`, as the YAML describes it. Its `module` is the model."""
    yaml = ctx.model_yaml_config
    if "deepspeed" not in yaml:
        raise ValueError("The model's YAML needs a deepspeed section")
    settings = yaml["deepspeed"] or {}
    if not isinstance(settings, dict):
        raise ValueError(
            "deepspeed in the model's YAML must be a section with config or checkpoint"
        )
    model_path = (yaml.get("handler") or {}).get("model_path")
    if model_path is None:
        raise ValueError("The model's YAML needs handler.model_path, the folder of the weights")

    model_dir = ctx.system_properties.get("model_dir")
    config = {}
    if settings.get("config"):
        config = _read_config(Path(model_dir, settings["config"]))
    options = {"base_dir": model_path}
    if settings.get("checkpoint"):
        options["checkpoint"] = os.path.join(model_dir, settings["checkpoint"])
        create_checkpoints_json(model_path, options["checkpoint"])

    if _runs_on_cpu(ctx):
        _prepare_for_cpu()
    import deepspeed

    if any(parameter.is_meta for parameter in model.parameters()):
        _check_weights_will_load({**config, **options})
    engine = deepspeed.init_inference(model, config=config, **options)
    _unlink_shared_buffers()
    return engine


def create_checkpoints_json(model_path: str | Path, checkpoints_json: str | Path) -> None:
    """Write the file that tells DeepSpeed which files below `model_path` hold the weights."""
    listing = {"type": "ds_model", "checkpoints": _find_weights(model_path), "version": 1.0}
    # Every rank writes this file, so none may see another's half-written copy.
    partial = Path(f"{checkpoints_json}.{os.getpid()}")
    partial.write_text(json.dumps(listing))
    partial.replace(checkpoints_json)


def _runs_on_cpu(ctx: Any) -> bool:
    gpu_id = ctx.system_properties.get("gpu_id")
    return gpu_id is None or choose_device(gpu_id)[0].type == "cpu"


def _prepare_for_cpu() -> None:
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # It would take any GPU that it can see.
    # DeepSpeed's own launcher sets this, and torchrun does not. Without it, the ranks set up no
    # shared memory, and crash in their first reduction.
    os.environ.setdefault("LOCAL_SIZE", os.environ.get("LOCAL_WORLD_SIZE", "1"))


def _unlink_shared_buffers() -> None:
    """DeepSpeed never removes its CPU ranks' buffers, so each restart would leak 66 MB a rank."""
    maps = Path("/proc/self/maps").read_text(errors="replace")
    if buffers := re.findall(r"/dev/shm/deepspeed_allreduce_buffer\S*$", maps, re.MULTILINE):
        import torch.distributed

        # Every rank has mapped the buffers and read their names by then.
        torch.distributed.barrier()
        for buffer in buffers:
            Path(buffer).unlink(missing_ok=True)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"deepspeed.config names {path}, which cannot be read: {error}") from None
    if not isinstance(config, dict):
        raise ValueError(f"deepspeed.config names {path}, which must hold a JSON object")
    return config


def _find_weights(model_path: str | Path) -> list[str]:
    """The paths are absolute, since DeepSpeed would put `model_path` before a relative one."""
    for suffix in _WEIGHT_SUFFIXES:
        files = Path(model_path).absolute().rglob(f"*{suffix}")
        if found := [str(f) for f in files if f.is_file() and f.stem not in _NOT_WEIGHTS]:
            return sorted(found)
    raise ValueError(
        f"{model_path} holds no weights: no file ends in {', '.join(_WEIGHT_SUFFIXES)}"
    )


def _check_weights_will_load(config: dict[str, Any]) -> None:
    """For a model on the meta device. DeepSpeed would otherwise serve uninitialised memory."""
    from deepspeed.inference.config import DeepSpeedInferenceConfig

    parsed = DeepSpeedInferenceConfig(**config)
    rewrites_layers = (
        parsed.replace_with_kernel_inject
        or parsed.injection_policy
        or parsed.tensor_parallel.tp_size > 1
    )
    if not (parsed.checkpoint and rewrites_layers):
        raise ValueError(
            "The model is on the meta device, and DeepSpeed would not load its weights. That "
            "takes deepspeed.checkpoint in the YAML, and either replace_with_kernel_inject or a "
            "tp_size above 1. Otherwise, load the weights before calling get_ds_engine."
        )
