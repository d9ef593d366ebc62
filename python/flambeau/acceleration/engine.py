"""ONNX Runtime, as the engine of an accelerated model."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from flambeau.acceleration.calls import Tensors

NAME = "onnxruntime"

_GRAPH = "model.onnx"
_WEIGHTS = "weights.bin"
_PROVIDERS = ["CPUExecutionProvider"]
# On a CPU, this fused kernel is slower than the sum and the norm that it joins.
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]
_LOG_FATAL_ONLY = 4  # Errors still arrive as exceptions.


def compile_for_host(source: Path, folder: Path) -> None:
    """Optimize an ONNX file for this CPU, and write the result into `folder`.

    The weights are saved in the layout that the kernels use. Workers then map that file and share
    its memory, where otherwise each would rearrange a copy of its own.
    """
    import onnxruntime

    (folder / _WEIGHTS).unlink(missing_ok=True)  # An earlier session may have mapped it.
    options = _options(1)
    options.optimized_model_filepath = str(folder / _GRAPH)
    for key, value in (
        ("optimized_model_external_initializers_file_name", _WEIGHTS),
        ("optimized_model_external_initializers_min_size_in_bytes", "1024"),
        ("save_external_prepacked_constant_initializers", "1"),
    ):
        options.add_session_config_entry(f"session.{key}", value)
    onnxruntime.InferenceSession(
        str(source), options, providers=_PROVIDERS, disabled_optimizers=_SLOWER_FUSIONS
    )


class Engine:
    """Runs what `compile_for_host` wrote, with as many threads as torch has."""

    def __init__(self, folder: Path, threads: int, check: Callable[[], None] = lambda: None):
        """`check` runs after each opening of the files, and raises if they have been replaced."""
        self._check = check
        self._file = folder / _GRAPH
        self._threads = threads
        self._session = self._open(threads)
        self._names = [node.name for node in self._session.get_inputs()]
        self._resizing = threading.Lock()

    def run(self, tensors: Tensors) -> Tensors:
        if len(tensors) != len(self._names):
            raise ValueError(f"the export takes {len(self._names)} of {len(tensors)} inputs")
        threads = torch.get_num_threads()
        if threads != self._threads and self._resizing.acquire(blocking=False):
            self._threads = threads
            threading.Thread(target=self._resize, name="flambeau-engine", daemon=True).start()
        arrays = {name: t.detach().contiguous().numpy() for name, t in zip(self._names, tensors)}
        return [torch.from_numpy(array) for array in self._session.run(None, arrays)]

    def _resize(self) -> None:
        """A session's thread count is fixed, so open another. The old one serves until then."""
        with contextlib.suppress(Exception):  # The files may have left the cache.
            self._session = self._open(self._threads)
        self._resizing.release()

    def _open(self, threads: int) -> Any:
        import onnxruntime

        options = _options(threads)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(str(self._file), options, providers=_PROVIDERS)
        self._check()
        return session


def _options(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _LOG_FATAL_ONLY
    options.enable_mem_pattern = False  # It would keep a plan and a block for every input shape.
    # Between calls, the cores are needed for decoding and by other workers.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
