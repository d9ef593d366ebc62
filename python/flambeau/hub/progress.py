"""Report a download's progress as lines for a log."""

from __future__ import annotations

import io
import time
from typing import Any

from flambeau.files.checkpoint import Report

_INTERVAL_S = 2


def progress_class(file: str, size: int, report: Report) -> type:
    """A class for the hub's client to use instead of tqdm's.

    With Xet, the client makes two bars for one file, for the bytes received and the bytes written.
    The lines follow whichever is further.
    """
    from tqdm import tqdm

    class Progress(tqdm):  # type: ignore[misc]
        furthest = 0
        reported_s = time.monotonic()

        def __init__(self, *_: Any, initial: int = 0, **__: Any) -> None:
            super().__init__(total=size, initial=initial, file=io.StringIO(), disable=True)
            self._received = initial

        def update(self, n: float = 1) -> None:
            self._received += int(n)
            Progress.furthest = min(max(Progress.furthest, self._received), size)
            if time.monotonic() - Progress.reported_s >= _INTERVAL_S:
                Progress.reported_s = time.monotonic()
                report(f"{file}: {100 * Progress.furthest // size}% of {size / 1e6:.1f} MB")

    return Progress
