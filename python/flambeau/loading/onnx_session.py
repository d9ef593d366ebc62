"""Run an ONNX model with ONNX Runtime."""

from __future__ import annotations

import os
import sys
from typing import Any


def setup_ort_session(
    model_pt_path: str, map_location: str | None, gpu_id: int | str | None = None
) -> Any:
    """An `InferenceSession`, on the GPU `gpu_id` if `map_location` is "cuda"."""
    import onnxruntime

    providers: list[Any] = ["CPUExecutionProvider"]
    if map_location == "cuda":
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(gpu_id or 0)}))
    options = onnxruntime.SessionOptions()
    # The variable holds the worker's share of the cores. ONNX Runtime does not read it by itself.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdigit():
        options.intra_op_num_threads = int(threads)
    return onnxruntime.InferenceSession(model_pt_path, options, providers=providers)


def is_session(model: object) -> bool:
    # If nobody has imported ONNX Runtime, or another thread is still doing so, this is no session.
    session_class = getattr(sys.modules.get("onnxruntime"), "InferenceSession", None)
    return session_class is not None and isinstance(model, session_class)


def run_session(session: Any, *args: Any, **kwargs: Any) -> Any:
    """Call `session` like a module. One output comes back alone, several as a dict by name."""
    import torch

    inputs = dict(zip((node.name for node in session.get_inputs()), args), **kwargs)
    arrays = {name: torch.as_tensor(value).detach().cpu().numpy() for name, value in inputs.items()}
    outputs = {
        node.name: torch.as_tensor(value) if node.type.startswith("tensor") else value
        for node, value in zip(session.get_outputs(), session.run(None, arrays))
    }
    return next(iter(outputs.values())) if len(outputs) == 1 else outputs
