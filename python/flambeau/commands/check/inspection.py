"""Ask the C program how it reads the settings and the models. See its `inspect.h`."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    read: list[str]  # The settings that the user gave and the server reads.
    environment: list[str]  # The workers' environment, as NAME=VALUE.
    load: dict[str, Any]  # The fields of the `LOAD` frame that all models share.
    model_store: str | None = None


@dataclass(frozen=True)
class Model:
    name: str
    version: str
    handler: str
    directory: str
    options: dict[str, Any]
    manifest: dict[str, Any] | None
    envelope: str | None = None
    native: str | None = None  # The path of flambeau-onnx, if that program runs the model.
    gpu: int | None = None
    python: str = sys.executable
    python_path: str | None = None


def inspect(program: str, arguments: Sequence[str]) -> Generator[tuple[str, Any], None, None]:
    """Yields the kind and value of each record that the C program prints.

    A model's unpacked files are deleted when the caller asks for the next record.
    """
    command = [program, "_inspect", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin is not None and process.stdout is not None
        try:
            for line in process.stdout:
                record = json.loads(line)
                kind, value = record["kind"], record["value"]
                if kind == "model":
                    yield kind, Model(**value)
                    process.stdin.write(b"\n")
                    process.stdin.flush()
                else:
                    yield kind, Settings(**value) if kind == "settings" else value
        except BaseException:
            process.terminate()  # On SIGTERM, the program removes what it unpacked.
            raise
    if process.returncode != 0:
        yield "failure", f"The check is incomplete: {program} ended with {process.returncode}"
