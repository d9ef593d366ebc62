"""The GPU that the server gave this process: set torch up for it, and tell whether it works."""

from __future__ import annotations

import sys
from typing import Any

from flambeau.loading.compiling import import_backends, is_installed

_REASON_CHARS_MAX = 500
# A handler that imports one of these may be on the GPU although its torch is not.
_OTHER_ENGINES = ("ctranslate2", "cupy", "jax", "onnxruntime", "tensorflow", "tensorrt")


class _State:
    index: int | None = None  # None in a CPU worker, in a template and outside a server
    wants_set_up: bool = False
    is_set_up: bool = False
    has_chosen: bool = False  # One of our own loaders chose the model's device.
    problem: str | None = None  # Why that loader chose the CPU


_state = _State()


def assign_gpu(index: int | None) -> None:
    """The worker calls this before it imports the handler."""
    _state.index = index
    _set_up_if_due()


def request_set_up() -> None:
    """Set torch up as importing TorchServe's `base_handler` does, once this process has a GPU.

    The set-up starts CUDA, which does not survive a fork. So when a template imports a built-in
    handler, the set-up waits until each forked worker is assigned its GPU.
    """
    _state.wants_set_up = True
    _set_up_if_due()


def _set_up_if_due() -> None:
    if _state.wants_set_up and _state.index is not None and is_installed("torch"):
        set_up_torch(_state.index)


def set_up_torch(index: int | str | None) -> None:
    """Allow TF32 if the GPU `index` has it, and import the backends that are installed.

    A GPU worker does this only once, so that a precision which its handler then chooses stands.
    """
    if _state.is_set_up:
        return
    _state.is_set_up = _state.index is not None
    import torch

    cuda = torch.cuda
    is_usable = index is not None and cuda.is_available() and int(index) < cuda.device_count()
    if is_usable and cuda.get_device_capability(int(index or 0)) >= (8, 0):
        torch.set_float32_matmul_precision("high")
    import_backends()


def note_choice(problem: str | None) -> None:
    """Record that the model is on the GPU, or else why it is not. The latest call counts."""
    _state.has_chosen, _state.problem = True, problem


def why_torch_has_no_gpu(torch: Any) -> str:
    """Call this only if CUDA is not available. Starting it all the same makes torch say why."""
    try:
        torch.cuda.init()
    except Exception as error:
        return f"torch {torch.__version__} cannot use CUDA: {error}"
    return f"torch {torch.__version__} finds no GPU"


def gpu_problem() -> str | None:
    """Why the loaded model is not on the worker's GPU. None if it is, or if there is no telling."""
    if _state.index is None:
        return None
    problem = _state.problem if _state.has_chosen else _problem_of_custom_code()
    return problem and " ".join(problem.split())[:_REASON_CHARS_MAX]


def _problem_of_custom_code() -> str | None:
    torch = sys.modules.get("torch")
    if torch is None or any(name in sys.modules for name in _OTHER_ENGINES):
        return None
    if torch.cuda.is_available() or (hasattr(torch, "xpu") and torch.xpu.is_available()):
        return None
    return why_torch_has_no_gpu(torch)


def lasting_cuda_error() -> Exception | None:
    """The error that every CUDA call of this process now raises, if there is one.

    A kernel that fails, for example on an index that is out of range, leaves CUDA unusable until
    the process ends.
    """
    # Another thread may still be importing torch.
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if _state.index is None or cuda is None or not cuda.is_initialized():
        return None
    try:
        for index in range(cuda.device_count()):
            if cuda.memory_reserved(index):  # Asking an unused GPU would take memory on it.
                cuda.current_stream(index).query()
    except RuntimeError as error:
        return error
    return None
