"""Load what `torch.export` and AOTInductor write. These models are already in inference mode."""

from __future__ import annotations

import pickle
import zipfile
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def load_package(path: str, device: torch.device) -> Any:
    """A `.pt2` file, which holds either a program or the machine code compiled from one."""
    import torch

    with zipfile.ZipFile(path) as package:
        is_compiled = any("data/aotinductor/" in name for name in package.namelist())
    if is_compiled:
        from torch._inductor import aoti_load_package

        _make_current(device)
        return aoti_load_package(path)
    from torch.export.passes import move_to_device_pass

    return move_to_device_pass(torch.export.load(path), device).module()


def load_library(path: str, device: torch.device) -> Any:
    """A `.so` file, which is what AOTInductor wrote before there were packages."""
    import torch._export

    load = getattr(torch._export, "aot_load", None)
    if load is None:
        raise RuntimeError(
            f"torch {torch.__version__} cannot load a compiled .so model. "
            "Make a .pt2 file with torch._inductor.aoti_compile_and_package"
        )
    _make_current(device)
    return load(path, device.type)


def _make_current(device: torch.device) -> None:
    """Make `device` the current GPU, since that is where compiled code puts its weights."""
    import torch

    if device.type == "cuda":
        torch.cuda.set_device(device)


def is_torchscript(path: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def is_pickled(path: str) -> bool:
    """Whether `torch.save` wrote the file. Before torch 1.6, it wrote a bare pickle."""
    if zipfile.is_zipfile(path):
        return not is_torchscript(path)
    try:
        with open(path, "rb") as file:
            return file.read(1) == pickle.PROTO
    except (OSError, TypeError):  # torch.jit.load names what is missing, and takes open files.
        return False
