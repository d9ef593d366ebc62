"""Fill a model's folder in a handler's tests."""

from __future__ import annotations

import os
import shutil
import urllib.request
from collections.abc import Mapping
from pathlib import Path

_STALL_TIMEOUT_S = 60


def download_model(model_url: str, model_dir: Path) -> None:
    """Save the weights at `model_url` as `model.pt`, the name that `MockContext` assumes."""
    os.makedirs(model_dir, exist_ok=True)
    with (
        urllib.request.urlopen(model_url, timeout=_STALL_TIMEOUT_S) as response,
        open(os.path.join(model_dir, "model.pt"), "wb") as file,
    ):
        shutil.copyfileobj(response, file)


def copy_files(src_dir: Path, dst_dir: Path, files: Mapping[str, str]) -> None:
    """`files` maps each name in `src_dir` to its name in `dst_dir`."""
    for source, target in files.items():
        shutil.copyfile(os.path.join(src_dir, source), os.path.join(dst_dir, target))
