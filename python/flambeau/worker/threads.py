"""Keep the numeric libraries to this worker's share of the cores."""

from __future__ import annotations

import os
import sys

_VARIABLE = "OMP_NUM_THREADS"


class Threads:
    """Sets the thread count. Use it from the handler's thread: torch keeps a count per thread."""

    def __init__(self, share: int | None) -> None:
        """A `share` of None means that the user or the handler has chosen the count."""
        self._share = share
        if share is not None:
            self._apply(share)

    def change(self, share: int) -> None:
        torch = sys.modules.get("torch")
        is_ours = os.environ.get(_VARIABLE) == str(self._share) and (
            torch is None or torch.get_num_threads() == self._share
        )
        if is_ours:
            self._apply(share)
        else:
            self._share = None  # The handler has made its own choice.

    def _apply(self, share: int) -> None:
        self._share = share
        os.environ[_VARIABLE] = str(share)  # Libraries and programs that start later read this.
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(share)
