"""A context for testing a handler with no server."""

from __future__ import annotations

import os
import uuid
from typing import Any

from flambeau.files.model_files import get_yaml_config
from flambeau.metrics.store import MetricsStore


class MockContext:
    """Enough of a `Context` for `BaseHandler`. File names are relative to `model_dir`."""

    def __init__(
        self,
        model_pt_file: str | None = "model.pt",
        model_dir: str = ".",
        model_file: str | None = "model.py",
        gpu_id: int | str | None = "0",
        model_name: str = "mnist",
        model_yaml_config_file: str | None = None,
    ) -> None:
        files = {"serializedFile": model_pt_file, "modelFile": model_file}
        self.manifest = {"model": {field: name for field, name in files.items() if name}}
        self.model_name = model_name
        self.system_properties: dict[str, Any] = {"model_dir": model_dir}
        if gpu_id is not None and _has_cuda():
            self.system_properties["gpu_id"] = gpu_id
        self.metrics = MetricsStore(uuid.uuid4(), model_name)
        self.model_yaml_config: dict[str, Any] = {}
        if model_yaml_config_file:
            path = os.path.join(model_dir, model_yaml_config_file)
            self.model_yaml_config = get_yaml_config(path)
        self.explain = False

    def get_request_header(self, idx: int, key: str) -> bool:
        """No request has headers, so each is a plain prediction."""
        return False


def _has_cuda() -> bool:
    try:
        import torch
    except ImportError:
        return False
    return torch.cuda.is_available()
