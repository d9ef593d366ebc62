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

from flambeau.model_files import MANIFEST_PATH


class Package(NamedTuple):
    name: str
    files: dict[str, Path]
    manifest: bytes


class Format(NamedTuple):
    suffix: str
    write: Callable[[Package, Path], None]


def _write_zip(package: Package, path: Path, compression: int) -> None:
    # Reproducible builds date their files 1970, which is before anything that ZIP can record.
    with zipfile.ZipFile(path, "w", compression, strict_timestamps=False) as archive:
        for name, source in package.files.items():
            archive.write(source, name)
        archive.writestr(MANIFEST_PATH, package.manifest)


def _write_tar(package: Package, path: Path) -> None:
    with tarfile.open(path, "w:gz", dereference=True, compresslevel=6) as archive:
        for name, source in package.files.items():
            archive.add(source, f"{package.name}/{name}")
        entry = tarfile.TarInfo(f"{package.name}/{MANIFEST_PATH}")
        entry.size = len(package.manifest)
        entry.mtime = int(time.time())
        archive.addfile(entry, io.BytesIO(package.manifest))


def _write_folder(package: Package, path: Path) -> None:
    for name in (*package.files, MANIFEST_PATH):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
    for name, source in package.files.items():
        shutil.copy(source, path / name)
    (path / MANIFEST_PATH).write_bytes(package.manifest)


FORMATS = {
    "default": Format(".mar", functools.partial(_write_zip, compression=zipfile.ZIP_DEFLATED)),
    "zip-store": Format(".mar", functools.partial(_write_zip, compression=zipfile.ZIP_STORED)),
    "tgz": Format(".tar.gz", _write_tar),
    "no-archive": Format("", _write_folder),
}
