"""Folders that are built once, and then shared by every server of this user."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

_COMPLETE = ".complete"


def cached_folder(key: str, build: Callable[[Path, int], None]) -> Path:
    """The folder for `key`. If it is not complete, call `build` with it and the lock's descriptor.

    A virtual environment cannot be moved, so the folder is built in place, and counts only once
    it has its mark.
    """
    preferred = _user_cache() / key
    if (preferred / _COMPLETE).exists():
        return preferred  # Also where an image's cache is read-only.
    folder = _writable_cache() / key
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / _COMPLETE).exists():
            return folder
        shutil.rmtree(folder, ignore_errors=True)  # What a killed install left
        folder.mkdir()
        print(f"Installing the model's dependencies in {folder}", file=sys.stderr, flush=True)
        try:
            build(folder, lock.fileno())
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        (folder / _COMPLETE).touch()
    return folder


def _user_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    return Path(base, "flambeau", "dependencies")


def _writable_cache() -> Path:
    """In a container, the user often has no home to write in."""
    folder = _user_cache()
    try:
        if folder.is_absolute():
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    except OSError:
        pass
    folder = Path(tempfile.gettempdir(), f"flambeau-dependencies-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise OSError(f"{folder} is not private; set XDG_CACHE_HOME to a folder you can write in")
    return folder
