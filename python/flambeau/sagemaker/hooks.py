"""Find the functions that a model's inference script defines."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from flambeau.context import Context
from flambeau.sagemaker.program import CODE_FOLDER, module_name, named_program

Hook = Callable[..., Any]

_PARAMETERS = {
    "pre_model_fn": ("model_dir",),
    "model_fn": ("model_dir",),
    "model_warmup_fn": ("model_dir", "model"),
    "input_fn": ("body", "content_type"),
    "predict_fn": ("data", "model"),
    "output_fn": ("prediction", "accept"),
    "transform_fn": ("model", "body", "content_type", "accept"),
}
_STAGES = ("input_fn", "predict_fn", "output_fn")


def load_hooks(model_dir: str, context: Context) -> dict[str, Hook]:
    """The script's hooks by name. A hook that takes the context has it bound already."""
    script = _import_script(os.path.join(model_dir, CODE_FOLDER))
    hooks = {
        name: _with_context(name, hook, context)
        for name in _PARAMETERS
        if (hook := getattr(script, name, None)) is not None
    }
    if "transform_fn" in hooks and (stages := [name for name in _STAGES if name in hooks]):
        raise ValueError(
            f"transform_fn replaces {' and '.join(stages)}; define only one of the two"
        )
    return hooks


def _import_script(folder: str) -> ModuleType | None:
    if os.path.isdir(folder):
        os.listdir(folder)  # Raises if the folder is unreadable, which an import would hide.
        sys.path.insert(0, folder)
        # For programs that the script starts.
        os.environ["PYTHONPATH"] = os.pathsep.join(
            filter(None, [folder, os.environ.get("PYTHONPATH")])
        )
    name = module_name()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The script is there, and something that it imports is not.
    if program := named_program():
        raise FileNotFoundError(f"SAGEMAKER_PROGRAM names {program}, which is not in {folder}")
    return None


def _with_context(name: str, hook: Hook, context: Context) -> Hook:
    """Bind `context` to a hook that has one parameter more than usual, as AWS's toolkit does."""
    usual = _PARAMETERS[name]
    signature = inspect.signature(hook)
    if len(signature.parameters) == len(usual) + 1 and _accepts(signature, len(usual) + 1):
        return lambda *arguments: hook(*arguments, context)
    if _accepts(signature, len(usual)):
        return hook
    raise TypeError(f"{name}{signature} must take {', '.join(usual)}, and perhaps context")


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True
