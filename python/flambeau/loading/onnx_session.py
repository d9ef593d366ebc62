"""Run an ONNX model with ONNX Runtime."""

from __future__ import annotations

import os
import sys
from typing import Any

from flambeau.loading.worker_gpu import note_choice

_CUDA = "CUDAExecutionProvider"
# The types of a ZipMap operator's output, in which scikit-learn's classifiers end.
_SCORE_MAPS = ("seq(map(int64,tensor(float)))", "seq(map(string,tensor(float)))")


def setup_ort_session(
    model_pt_path: str, map_location: str | None, gpu_id: int | str | None = None
) -> Any:
    """An `InferenceSession`, on the GPU `gpu_id` if `map_location` is "cuda"."""
    import onnxruntime

    providers: list[Any] = ["CPUExecutionProvider"]
    if map_location == "cuda":
        providers.insert(0, (_CUDA, {"device_id": int(gpu_id or 0)}))
        # pip's CUDA libraries are not on the loader's path, and torch opens only some of them.
        if hasattr(onnxruntime, "preload_dlls"):  # Since 1.21
            onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    # The variable holds the worker's share of the cores. ONNX Runtime does not read it by itself.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdigit():
        options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model_pt_path, options, providers=providers)
    if map_location == "cuda":
        note_choice(None if _CUDA in session.get_providers() else _why_no_cuda(onnxruntime))
    return session


def _why_no_cuda(onnxruntime: Any) -> str:
    if _CUDA in onnxruntime.get_available_providers():
        return "ONNX Runtime cannot use CUDA; the model's log says why"
    return "this ONNX Runtime is built for CPUs: install onnxruntime-gpu in place of onnxruntime"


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
        node.name: _from_runtime(node.type, value)
        for node, value in zip(session.get_outputs(), session.run(None, arrays))
    }
    return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def _from_runtime(kind: str, value: Any) -> Any:
    import torch

    if kind in _SCORE_MAPS:
        rows = [[scores[label] for label in sorted(scores)] for scores in value]
        return torch.tensor(rows, dtype=torch.float32) if rows else torch.empty(0, 0)
    # torch has no tensors of strings, such as a classifier's labels, so those stay NumPy arrays.
    is_numbers = kind.startswith("tensor") and kind != "tensor(string)"
    return torch.as_tensor(value) if is_numbers else value
