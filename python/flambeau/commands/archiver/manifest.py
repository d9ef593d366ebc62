"""Write an archive's manifest."""

from __future__ import annotations

import json
import os
import time

from flambeau import TORCHSERVE_VERSION
from flambeau.commands.archiver.config import ModelArchiverConfig, RuntimeType


def manifest_json(config: ModelArchiverConfig) -> str:
    model = {
        "modelName": config.model_name,
        "serializedFile": _base_name(config.serialized_file),
        "handler": _base_name(config.handler),
        "modelFile": _base_name(config.model_file),
        "modelVersion": config.version,
        "requirementsFile": _base_name(config.requirements_file),
        "configFile": _base_name(config.config_file),
    }
    manifest = {
        "createdOn": time.strftime("%d/%m/%Y %H:%M:%S"),
        "runtime": RuntimeType(config.runtime).value,
        "model": {field: value for field, value in model.items() if value is not None},
        "archiverVersion": TORCHSERVE_VERSION,
    }
    return json.dumps(manifest, indent=2)


def _base_name(path: str | None) -> str | None:
    return os.path.basename(path) if path else None
