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
    if _is_complete(preferred):
        return preferred  # This needs no lock, so it works when a container's cache is read-only.
    folder = _writable_cache() / key
    with lock_entry(folder) as lock_fd:
        if _is_complete(folder):
            return folder
        shutil.rmtree(folder, ignore_errors=True)  # What a killed install or a cleaner left
        folder.mkdir()
        print(f"Installing the model's dependencies in {folder}", file=sys.stderr, flush=True)
        try:
            build(folder, lock_fd)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        _mark_complete(folder)
    return folder


def _mark_complete(folder: Path) -> None:
    """Under the temporary folder, where cleaners delete files, the marker lists what must exist.

    Each name ends in NUL. `src/store/dependencies.c` reads the marker too, before a worker starts.
    """
    is_temporary = folder.resolve().is_relative_to(Path(tempfile.gettempdir()).resolve())
    names = [path.relative_to(folder) for path in folder.rglob("*")] if is_temporary else []
    needed = [n for n in names if "__pycache__" not in n.parts and (folder / n).exists()]
    draft = folder / f"{_COMPLETE}.draft"
    draft.write_bytes(b"".join(os.fsencode(name) + b"\0" for name in needed))
    draft.replace(folder / _COMPLETE)


def _is_complete(folder: Path) -> bool:
    try:
        names = (folder / _COMPLETE).read_bytes().split(b"\0")
    except OSError:
        return False
    return all((folder / os.fsdecode(name)).exists() for name in names)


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
