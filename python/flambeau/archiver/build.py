"""Build an archive so that it appears whole or not at all."""

from __future__ import annotations

import logging
import re
import tempfile
from pathlib import Path

from flambeau.archiver.config import ModelArchiverConfig, ModelArchiverError
from flambeau.archiver.contents import list_contents
from flambeau.archiver.formats import FORMATS, Package
from flambeau.archiver.manifest import manifest_json

logger = logging.getLogger(__name__)

_NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_\-.]*$"


def build_archive(config: ModelArchiverConfig, manifest: str | None = None) -> Path:
    """Write the archive and return its path. A given `manifest` is stored as it is."""
    if not re.fullmatch(_NAME_PATTERN, config.model_name):
        raise ModelArchiverError(
            f"Model name contains special characters. It must match {_NAME_PATTERN}"
        )
    archive_format = FORMATS.get(config.archive_format)
    if archive_format is None:
        raise ModelArchiverError(
            f"Unknown archive format {config.archive_format}. Use one of: {', '.join(FORMATS)}"
        )
    folder = Path(config.export_path)
    output = folder / (config.model_name + archive_format.suffix)
    _check_output(output, force=config.force)
    files = list_contents(config, output)
    _check_inputs_survive(output, files)
    package = Package(config.model_name, files, (manifest or manifest_json(config)).encode())

    if not folder.exists():
        logger.warning("Creating the export path %s", folder)
        folder.mkdir(parents=True, exist_ok=True)
    if output.exists():
        logger.warning("Overwriting %s ...", output)
    # Beside the output, since only a rename within one file system is atomic.
    with tempfile.TemporaryDirectory(prefix=".archiving-", dir=folder) as staging:
        staged = Path(staging, output.name)
        archive_format.write(package, staged)
        if output.exists() and (output.is_dir() or staged.is_dir()):
            output.rename(Path(staging, ".replaced"))  # A rename replaces only file with file.
        staged.replace(output)
    return output


def _check_output(output: Path, *, force: bool) -> None:
    if output.parent.exists() and not output.parent.is_dir():
        raise ModelArchiverError(
            f"Given export-path {output.parent} is not a directory. Name a folder to write into."
        )
    if output.exists() and not force:
        raise ModelArchiverError(
            f"{output} already exists. Pass --force to replace it, or another --export-path."
        )


def _check_inputs_survive(output: Path, files: dict[str, Path]) -> None:
    """A model's sources often sit in a folder named after it, which `--force` must not delete."""
    target = output.resolve()
    for source in files.values():
        if source.resolve().is_relative_to(target):
            raise ModelArchiverError(
                f"Replacing {output} would delete the input {source}. Pass another --export-path."
            )
