"""Choose the device that a worker's model runs on."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from flambeau.loading.worker_gpu import note_choice, why_torch_has_no_gpu

if TYPE_CHECKING:
    import torch


def choose_device(gpu_id: int | str | None) -> tuple[torch.device, str | None]:
    """The device for the GPU that the server assigned, and its `map_location`."""
    import torch

    if gpu_id is not None:
        note_choice(None)
        if torch.cuda.is_available():
            return torch.device(f"cuda:{gpu_id}"), "cuda"
        if os.environ.get("TS_IPEX_GPU_ENABLE") == "true" and torch.xpu.is_available():
            return torch.device(f"xpu:{gpu_id}"), "xpu"
        if torch.backends.mps.is_available():
            return torch.device("mps"), "mps"
    if importlib.util.find_spec("torch_xla") is not None:
        return importlib.import_module("torch_xla.core.xla_model").xla_device(), None
    if gpu_id is not None:
        note_choice(why_torch_has_no_gpu(torch))
    return torch.device("cpu"), "cpu"
