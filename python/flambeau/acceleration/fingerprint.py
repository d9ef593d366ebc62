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
from typing import Any

import torch

from flambeau import __version__
from flambeau.acceleration.calls import Form
from flambeau.acceleration.snapshot import own_attributes

_PACKAGES = ("torch", "onnx", "onnxscript", "onnxruntime", "onnxruntime-gpu", "transformers")
_CPU_FIELDS = ("model name", "flags", "Features", "CPU implementer", "CPU part")
_ADDRESS = re.compile(" at 0x[0-9a-f]+")


def fingerprint(model: torch.nn.Module, model_dir: str, form: Form, precision: str) -> str:
    digest = hashlib.sha256()
    for text in (precision, str(form), *_host(), *_structure(model)):
        # The model's folder has a new name in each run, and a model's config may hold that name.
        digest.update(
            _ADDRESS.sub("", text).replace(model_dir, "").encode(errors="replace") + b"\0"
        )
    for file in _source_files(model, model_dir):
        with contextlib.suppress(OSError):
            digest.update(file.read_bytes())
    for tensor in _tensors(model):
        digest.update(f"{tensor.dtype}{tensor.shape}".encode())
        digest.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data)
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
        yield f"{name} {type(module)} {hooks}"
        for key, value in own_attributes(module).items():
            yield f"{key}={_text_of(value)}"


def _text_of(value: Any) -> str:
    if isinstance(value, (set, frozenset)):  # A set's order differs between processes.
        return repr(sorted(map(repr, value)))
    return repr(value)


def _source_files(model: torch.nn.Module, model_dir: str) -> list[Path]:
    """The files that define the model's classes, and the Python files in the model's folder."""
    classes = {base for module in model.modules() for base in type(module).__mro__}
    files = [
        getattr(sys.modules.get(name), "__file__", None)
        for name in sorted({each.__module__ for each in classes})
    ]
    own = sorted([*Path(model_dir).glob("*.py"), *Path(model_dir).glob("*/*.py")])
    return [*(Path(file) for file in files if file), *own]


def _tensors(model: torch.nn.Module) -> Iterator[torch.Tensor]:
    yield from model.parameters()
    yield from model.buffers()
    for module in model.modules():
        yield from (v for v in own_attributes(module).values() if isinstance(v, torch.Tensor))
    if isinstance(model, torch.jit.ScriptModule):  # A frozen module's weights are constants.
        graph: Any = model.inlined_graph
        for node in graph.findAllNodes("prim::Constant"):
            if isinstance(value := node.output().toIValue(), torch.Tensor):
                yield value
