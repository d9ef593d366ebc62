"""The `torch-model-archiver` command line."""

from __future__ import annotations

import argparse
import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence

from flambeau.commands.archiver.build import build_archive
from flambeau.commands.archiver.config import ModelArchiverConfig, ModelArchiverError, RuntimeType
from flambeau.commands.archiver.formats import FORMATS

logger = logging.getLogger(__name__)


def parse_arguments(arguments: Sequence[str] | None = None) -> ModelArchiverConfig:
    """Read `arguments`, or else `sys.argv`. Exits on a usage error."""
    parser = argparse.ArgumentParser(
        prog="torch-model-archiver", description="Package a model and its handler as one archive."
    )
    add = parser.add_argument
    add("--model-name", required=True, help="the model's name, which also names the output")
    add("-v", "--version", required=True, help="the model's version, such as 1.0")
    add("--handler", required=True, help="a Python file, FILE:FUNCTION, or a built-in's name")
    add("--serialized-file", help="the weights: a state dict, or a .pt, .pt2 or .onnx model")
    add("--model-file", help="the Python file that defines the model for a state dict")
    add("--extra-files", help="comma-separated files, globs, and folders whose contents to add")
    add("-r", "--requirements-file", help="the model's pip requirements")
    add("-c", "--config-file", help="the model's YAML settings")
    add("--runtime", choices=[runtime.value for runtime in RuntimeType], help="default: python")
    add("--export-path", help="the folder to write into (default: the current one)")
    add(
        "--archive-format",
        choices=list(FORMATS),
        help="a compressed .mar (default), an uncompressed .mar, a .tar.gz, or a folder",
    )
    add("-f", "--force", action="store_true", help="replace existing output")
    return ModelArchiverConfig.from_args(parser.parse_args(arguments))


def main() -> None:
    config = parse_arguments()
    with exit_on_error():
        build_archive(config)


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn an expected error into one line of log and exit status 1."""
    logging.basicConfig(format="%(levelname)s - %(message)s")
    try:
        yield
    except (ModelArchiverError, OSError, ValueError) as error:
        logger.error("%s", error)
        sys.exit(1)
