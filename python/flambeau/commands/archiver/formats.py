"""Write files and a manifest in each of the archive formats."""

from __future__ import annotations

import functools
import io
import shutil
import tarfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from flambeau.commands.archiver.progress import CountedFile, Progress
from flambeau.files.model_files import MANIFEST_PATH


class Package(NamedTuple):
    name: str
    files: dict[str, Path]
    manifest: bytes
    manifest_path: str = MANIFEST_PATH


class Format(NamedTuple):
    suffix: str
    write: Callable[[Package, Path, Progress], None]


def _write_zip(package: Package, path: Path, progress: Progress, compression: int) -> None:
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, source in package.files.items():
            # Reproducible builds date their files 1970, which is before what ZIP can record.
            entry = zipfile.ZipInfo.from_file(source, name, strict_timestamps=False)
            entry.compress_type = compression
            # The entry knows its size, so it becomes ZIP64 if it has to.
            with source.open("rb") as file, archive.open(entry, "w") as target:
                shutil.copyfileobj(CountedFile(file, progress), target)
        archive.writestr(package.manifest_path, package.manifest)


def _write_tar(package: Package, path: Path, progress: Progress) -> None:
    with tarfile.open(path, "w:gz", dereference=True, compresslevel=6) as archive:
        for name, source in package.files.items():
            with source.open("rb") as file:
                entry = archive.gettarinfo(source, f"{package.name}/{name}")
                archive.addfile(entry, CountedFile(file, progress))
        entry = tarfile.TarInfo(f"{package.name}/{package.manifest_path}")
        entry.size = len(package.manifest)
        entry.mtime = int(time.time())
        archive.addfile(entry, io.BytesIO(package.manifest))


def _write_folder(package: Package, path: Path, progress: Progress) -> None:
    for name in (*package.files, package.manifest_path):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
    for name, source in package.files.items():
        with source.open("rb") as file, (path / name).open("wb") as target:
            shutil.copyfileobj(CountedFile(file, progress), target)
        shutil.copymode(source, path / name)
    (path / package.manifest_path).write_bytes(package.manifest)


FORMATS = {
    "default": Format(".mar", functools.partial(_write_zip, compression=zipfile.ZIP_DEFLATED)),
    "zip-store": Format(".mar", functools.partial(_write_zip, compression=zipfile.ZIP_STORED)),
    "tgz": Format(".tar.gz", _write_tar),
    "no-archive": Format("", _write_folder),
}
