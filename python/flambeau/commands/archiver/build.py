"""Build an archive so that it appears whole or not at all."""

from __future__ import annotations

import logging
import re
import tempfile
from pathlib import Path

from flambeau.commands.archiver.config import ModelArchiverConfig, ModelArchiverError
from flambeau.commands.archiver.contents import list_contents
from flambeau.commands.archiver.formats import FORMATS, Format, Package
from flambeau.commands.archiver.manifest import manifest_json
from flambeau.commands.archiver.progress import Progress

logger = logging.getLogger(__name__)

_NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_\-.]*$"


def build_archive(config: ModelArchiverConfig, manifest: str | None = None) -> Path:
    """Write the archive and return its path. A given `manifest` is stored as it is."""
    check_name("Model", config.model_name)
    archive_format = FORMATS.get(config.archive_format)
    if archive_format is None:
        raise ModelArchiverError(
            f"Unknown archive format {config.archive_format}. Use one of: {', '.join(FORMATS)}"
        )
    folder = Path(config.export_path)
    output = folder / (config.model_name + archive_format.suffix)
    check_output(output, force=config.force)
    files = list_contents(config, output)
    package = Package(config.model_name, files, (manifest or manifest_json(config)).encode())
    write_whole(archive_format, package, output)
    return output


def write_whole(archive_format: Format, package: Package, output: Path) -> None:
    _check_inputs_survive(output, package.files)
    folder = output.parent
    if not folder.exists():
        logger.warning("Creating the export path %s", folder)
        folder.mkdir(parents=True, exist_ok=True)
    if output.exists():
        logger.warning("Overwriting %s ...", output)
    # Build beside the output, since a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".archiving-", dir=folder) as staging:
        staged = Path(staging, output.name)
        total_bytes = sum(source.stat().st_size for source in package.files.values())
        with Progress(output.name, total_bytes) as progress:
            archive_format.write(package, staged, progress)
        if output.exists() and (output.is_dir() or staged.is_dir()):
            # A rename can only replace a file with a file, so move the old output away first.
            output.rename(Path(staging, ".replaced"))
        staged.replace(output)


def check_name(kind: str, name: str) -> None:
    if not re.fullmatch(_NAME_PATTERN, name):
        raise ModelArchiverError(
            f"{kind} name contains special characters. It must match {_NAME_PATTERN}"
        )


def check_output(output: Path, *, force: bool) -> None:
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
