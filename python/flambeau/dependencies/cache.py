"""Folders that are built once, and then shared by every server of this user."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from flambeau.files.cache import cache_folder, lock_entry, make_writable

_KIND = "dependencies"
_COMPLETE = ".complete"


def cached_folder(key: str, build: Callable[[Path, int], None]) -> Path:
    """The folder for `key`. If it is not complete, call `build(folder, lock_fd)` to fill it.

    A virtual environment cannot be moved, so the folder is built in place. It counts as complete
    only once it holds a marker file.
    """
    preferred = cache_folder(_KIND) / key
    if (preferred / _COMPLETE).exists():
        return preferred  # This needs no lock, so it works when a container's cache is read-only.
    folder = _writable_cache() / key
    with lock_entry(folder) as lock_fd:
        if (folder / _COMPLETE).exists():
            return folder
        shutil.rmtree(folder, ignore_errors=True)  # Remove what a killed install left.
        folder.mkdir()
        print(f"Installing the model's dependencies in {folder}", file=sys.stderr, flush=True)
        try:
            build(folder, lock_fd)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        (folder / _COMPLETE).touch()
    return folder


def _writable_cache() -> Path:
    """The user's cache folder, or else a private one under the temporary folder.

    In a container, the user often has no home folder to write in.
    """
    folder = cache_folder(_KIND)
    if folder.is_absolute() and make_writable(folder):
        return folder
    folder = Path(tempfile.gettempdir(), f"flambeau-dependencies-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise OSError(f"{folder} is not private; set XDG_CACHE_HOME to a folder you can write in")
    return folder
