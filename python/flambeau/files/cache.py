"""The folders in which all of one user's servers keep what is slow to make."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path


def cache_folder(kind: str) -> Path:
    """The folder for one kind of entry, such as `~/.cache/flambeau/translation`.

    It may not exist yet. For a user who has no home folder, it is a relative path.
    """
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):  # The XDG specification says to ignore a relative path.
        base = os.path.expanduser("~/.cache")
    return Path(base, "flambeau", kind)


def make_writable(folder: Path) -> bool:
    """Create `folder` if it is missing, and return whether this process can write in it."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


@contextlib.contextmanager
def lock_entry(entry: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[int]:
    """Keep other processes from building `entry`. Gives the descriptor that holds the lock.

    If another process holds the lock, this calls `on_wait` and then waits.
    """
    with entry.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()
