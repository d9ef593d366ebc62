"""Where a SageMaker model keeps its inference script."""

from __future__ import annotations

import os

HANDLER = "flambeau.sagemaker.handler"
CODE_FOLDER = "code"


def named_program() -> str | None:
    """The script that SAGEMAKER_PROGRAM names. The SDK leaves it empty if there is none."""
    return os.environ.get("SAGEMAKER_PROGRAM", "").strip() or None


def module_name() -> str:
    path = os.path.normpath(named_program() or "inference.py")
    if path.startswith(("/", "../")):
        path = os.path.basename(path)
    return path.removesuffix(".py").replace("/", ".")
