"""Show the progress of writing a large archive, if stderr is a terminal."""

from __future__ import annotations

import sys
from typing import BinaryIO

LARGE_BYTES = 64 * 2**20


class Progress:
    """One line on standard error, redrawn for each percent and wiped at the end."""

    def __init__(self, label: str, total_bytes: int) -> None:
        self._label = label
        self._total_bytes = total_bytes
        self._done_bytes = 0
        self._percent = -1
        self._is_shown = total_bytes >= LARGE_BYTES and sys.stderr.isatty()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def advance(self, count_bytes: int) -> None:
        self._done_bytes += count_bytes
        percent = min(100, 100 * self._done_bytes // max(self._total_bytes, 1))
        if percent != self._percent:
            self._percent = percent
            self._draw(f"Writing {self._label}: {percent}% of {self._total_bytes / 1e6:,.0f} MB")

    def _draw(self, line: str) -> None:
        if self._is_shown:
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


class CountedFile:
    """Wraps `file`, and tells `progress` the size of each read."""

    def __init__(self, file: BinaryIO, progress: Progress) -> None:
        self._file = file
        self._progress = progress

    def read(self, size: int = -1, /) -> bytes:
        block = self._file.read(size)
        self._progress.advance(len(block))
        return block
