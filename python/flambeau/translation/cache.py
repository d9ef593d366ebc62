"""Cache what is made from a checkpoint, under a name that depends on the checkpoint's contents."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from flambeau.files.cache import lock_entry

#: Raise this number whenever `Profile` changes, or `export` or `convert` writes different files.
FORMAT_VERSION = 1

_CHUNK_BYTES = 1 << 20


def entry_name(files: Iterable[Path], suffix: str) -> str:
    digest = hashlib.sha256()
    for file in sorted(files):
        digest.update(f"{file.name}\0{_fingerprint(file.resolve())}\0".encode())
    return f"v{FORMAT_VERSION}-{digest.hexdigest()[:32]}-{suffix}"


def _fingerprint(file: Path) -> str:
    if file.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", file.name):
        return file.name  # The hub's cache names a large file by its SHA-256.
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def build_once(entry: Path, build: Callable[[Path], None], on_wait: Callable[[], None]) -> None:
    """Have `build` fill the folder `entry`, which appears whole or not at all."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with lock_entry(entry, on_wait):
        if entry.is_dir():
            return
        partial = entry.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
        partial.mkdir()
        try:
            build(partial)
            for file in partial.iterdir():
                with file.open("rb") as stream:
                    os.fsync(stream.fileno())
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
