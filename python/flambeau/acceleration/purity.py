"""Decline a model that does more than compute its output. The engine would skip the rest."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules import module as torch_module

from flambeau.acceleration.agreement import compare
from flambeau.acceleration.calls import Tensors
from flambeau.acceleration.offer import Declined
from flambeau.acceleration.snapshot import Snapshot

_TRUSTED_HOOKS = ("torch.", "transformers.")  # Their hooks only compute, or fill in the output.
# The operators with which TorchScript turns a tensor's contents into plain numbers
_READS_VALUES = (
    *("aten::Bool", "aten::Int", "aten::Float", "aten::item", "prim::tolist"),
    *("aten::equal", "aten::allclose", "aten::is_nonzero"),
)

Run = Callable[[Tensors], Tensors]


def check_is_pure(model: torch.nn.Module, run: Run, sample: Tensors) -> float:
    """Raises `Declined`, or returns the CPU seconds of one call. `run` calls `model`."""
    _check_hooks(model)
    if isinstance(model, torch.jit.ScriptModule):
        _check_raises(model.inlined_graph)
    snapshot = Snapshot(model)
    inputs = _copies(sample)
    versions = [tensor._version for tensor in inputs]
    first = _copies(run(inputs))
    if versions != [tensor._version for tensor in inputs] or compare(inputs, sample).difference:
        raise Declined("The model writes to its input.")
    started = time.process_time()
    second = run(inputs)
    seconds = time.process_time() - started
    if not snapshot.is_current():
        raise Declined("The model changes its own state when it runs.")
    if compare(second, first).complaint("float32"):
        raise Declined("The model gives different answers to the same input.")
    if _keeps_a_tensor(run, sample):
        raise Declined("The model stores a tensor outside its output.")
    return seconds


def _copies(tensors: Tensors) -> Tensors:
    return [tensor.clone() for tensor in tensors]


def _check_hooks(model: torch.nn.Module) -> None:
    """A hook often saves a layer's output for the handler, which would then read an old one."""
    tables = [torch_module._global_forward_pre_hooks, torch_module._global_forward_hooks]
    for module in model.modules():
        if module is not model:  # The model's own hooks still run, around the engine.
            tables += [module._forward_pre_hooks, module._forward_hooks]
    for hook in (hook for table in tables for hook in table.values()):
        if not str(getattr(hook, "__module__", "")).startswith(_TRUSTED_HOOKS):
            raise Declined("A layer of the model has a hook, which the engine would not call.")


def _check_raises(graph: Any) -> None:
    """The export drops each `raise` and `assert`, and would answer an input that they refuse."""
    reads_values = any(
        node.inputsAt(0).type().kind() == "TensorType"
        for kind in _READS_VALUES
        for node in graph.findAllNodes(kind)
    )
    if reads_values and graph.findAllNodes("prim::RaiseException"):
        raise Declined("The model's code may raise an error for the values in a tensor.")


def _keeps_a_tensor(run: Run, sample: Tensors) -> bool:
    """Whether a tensor from one call outlives it, for example in a global variable."""
    gc.freeze()  # From here on, `get_objects` lists only new objects.
    run(_copies(sample))
    gc.collect()
    return any(issubclass(type(each), torch.Tensor) for each in gc.get_objects())
