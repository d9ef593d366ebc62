"""Name everything that an engine's files depend on, so that a cache entry is never stale."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from flambeau import __version__
from flambeau.acceleration.calls import Form
from flambeau.acceleration.state import contents, held_values, own_attributes, script_attributes

_PACKAGES = ("torch", "onnx", "onnxscript", "onnxruntime", "onnxruntime-gpu", "transformers")
_CPU_FIELDS = ("model name", "flags", "Features", "CPU implementer", "CPU part")
_ADDRESS = re.compile(" at 0x[0-9a-f]+")


def fingerprint(model: torch.nn.Module, model_dir: str, form: Form, precision: str) -> str:
    digest = hashlib.sha256()
    values = _values(model)
    for value in (precision, str(form), *_host(), *_structure(model), *values):
        # The model's folder has a new name in each run, and a model's config may hold that name.
        text = _ADDRESS.sub("", _text_of(value)).replace(model_dir, "")
        digest.update(text.encode(errors="replace") + b"\0")
        digest.update(_bytes_of(value))
    for file in _source_files([*model.modules(), *values], model_dir):
        with contextlib.suppress(OSError):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def _host() -> Iterator[str]:
    yield from (__version__, platform.machine())
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield importlib.metadata.version(package)
    with contextlib.suppress(OSError):
        first_cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        yield from (line for line in first_cpu.splitlines() if line.startswith(_CPU_FIELDS))


def _structure(model: torch.nn.Module) -> Iterator[str]:
    if isinstance(model, torch.jit.ScriptModule):
        yield str(model.inlined_graph)
        return
    for name, module in model.named_modules():
        hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
        yield f"{name} {type(module)} {hooks} {list(own_attributes(module))}"


def _values(model: torch.nn.Module) -> list[Any]:
    values = [*model.parameters(), *model.buffers(), *held_values(model, sys.maxsize)]
    values += tree_leaves([owner.getattr(name) for owner, name in script_attributes(model)])
    if isinstance(model, torch.jit.ScriptModule):  # A frozen module's weights are constants.
        graph: Any = model.inlined_graph
        constants = (node.output().toIValue() for node in graph.findAllNodes("prim::Constant"))
        values += [value for value in constants if isinstance(value, torch.Tensor)]
    return values


def _text_of(value: Any) -> str:
    """The values inside `value` are left out where possible, since they have their own turn."""
    if isinstance(value, str):
        return value
    if isinstance(value, (torch.Tensor, np.ndarray)):
        return f"{value.dtype}{value.shape}"
    if isinstance(value, (set, frozenset)):  # A set's order differs between processes.
        return repr(sorted(map(repr, value)))
    if isinstance(value, dict):
        return repr(list(value))
    if isinstance(value, (list, tuple)):
        return f"{type(value)}{len(value)}"
    return f"{value!r} {list(contents(value) or ())}"


def _bytes_of(value: Any) -> Any:
    """All the numbers of a tensor or an array, whose text would round them and leave most out."""
    if isinstance(value, torch.Tensor):
        return value.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data
    if isinstance(value, np.ndarray):
        return repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    return b""


def _source_files(values: list[Any], model_dir: str) -> list[Path]:
    """The code of the values' classes and functions, of the model's folder, and of this package."""
    owners: set[Any] = {base for kind in set(map(type, values)) for base in kind.__mro__}
    owners.update(value for value in values if isinstance(value, FunctionType))
    files = [
        getattr(sys.modules.get(name), "__file__", None)
        for name in sorted({str(each.__module__) for each in owners})
    ]
    own = sorted([*Path(model_dir).glob("*.py"), *Path(model_dir).glob("*/*.py")])
    ours = sorted(Path(__file__).parent.glob("*.py"))
    return [*(Path(file) for file in files if file), *own, *ours]
