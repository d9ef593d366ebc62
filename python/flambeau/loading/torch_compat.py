"""Keep the parts of torch working that existing archives were written against."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# torch 2.16 has no such names in `torch.jit`, but these modules of it still hold the functions.
_TORCHSCRIPT_FUNCTIONS = {
    "_serialization": ("load", "save"),
    "_script": ("script", "script_method", "interface"),
    "_trace": ("trace", "trace_module"),
    "_freeze": ("freeze", "optimize_for_inference"),
    "_async": ("fork", "wait"),
}


def restore_torchscript(torch: ModuleType) -> None:
    """Put back `torch.jit.load` and its relatives, where they are missing and can be found."""
    jit = getattr(torch, "jit", None)
    for module_name, names in _TORCHSCRIPT_FUNCTIONS.items():
        module = getattr(jit, module_name, None)
        for name in names:
            if hasattr(module, name) and not hasattr(jit, name):
                setattr(jit, name, getattr(module, name))


def restore_old_torch() -> None:
    """Make this process's torch behave as archives expect, without importing it."""
    # Let `torch.load` run any pickle, as it did before torch 2.6. An archive's handler is code
    # anyway, so refusing its pickles would protect nothing.
    if "TORCH_FORCE_WEIGHTS_ONLY_LOAD" not in os.environ:  # torch refuses to have both set.
        os.environ.setdefault("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
        warnings.filterwarnings("ignore", "Environment variable TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    if "torch" in sys.modules:
        restore_torchscript(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _TorchFinder())


class _TorchFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "torch" else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _TorchLoader(name, spec.loader.path)
        return spec


class _TorchLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        restore_torchscript(module)
