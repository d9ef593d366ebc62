"""Write model archives directly, so that server tests do not depend on the archiver."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml


def write_archive(
    path: Path,
    handler: str,
    *,
    name: str | None = None,
    version: str = "1.0",
    config: Mapping[str, Any] | None = None,
    files: Mapping[str, str | bytes] | None = None,
) -> Path:
    """Write a .mar whose handler has the source `handler`, for a model named after the file.

    `config` becomes model-config.yaml. `files` are added last, so they can replace the manifest.
    """
    model = {"modelName": name or path.stem, "modelVersion": version, "handler": "handler.py"}
    entries: dict[str, str | bytes] = {"handler.py": handler}
    if config is not None:
        model["configFile"] = "model-config.yaml"
        entries["model-config.yaml"] = yaml.safe_dump(dict(config))
    entries["MAR-INF/MANIFEST.json"] = json.dumps(
        {
            "createdOn": "01/01/2024 00:00:00",
            "runtime": "python",
            "model": model,
            "archiverVersion": "0.12.0",
        }
    )
    entries.update(files or {})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, content in entries.items():
            archive.writestr(entry, content)
    return path
