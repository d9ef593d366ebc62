"""What to package, and where."""

from __future__ import annotations

import dataclasses
import enum
import os
from typing import Any


class ModelArchiverError(Exception):
    """The name or the output is unusable."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


class RuntimeType(enum.Enum):
    PYTHON = "python"
    PYTHON3 = "python3"
    LSP = "LSP"


@dataclasses.dataclass
class ModelArchiverConfig:
    """One field for each flag of `torch-model-archiver`."""

    model_name: str
    handler: str
    version: str | None  # With None, the manifest names no version.
    serialized_file: str | None = None
    model_file: str | None = None
    extra_files: str | None = None
    runtime: str = RuntimeType.PYTHON.value
    export_path: str = dataclasses.field(default_factory=os.getcwd)
    archive_format: str = "default"
    force: bool = False
    requirements_file: str | None = None
    config_file: str | None = None

    @classmethod
    def from_args(cls, args: object) -> ModelArchiverConfig:
        """Copy the fields from any object's attributes. A missing field takes its default."""
        values: dict[str, Any] = {"version": None}
        for field in dataclasses.fields(cls):
            value = getattr(args, field.name, None)
            if value is not None:
                values[field.name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        return cls(**values)
