"""Wait for a condition instead of for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test waits this long, so it allows for a busy machine and for importing torch.
PATIENCE_S = 90.0


def wait_until(probe: Callable[[], T], what: str, timeout_s: float = PATIENCE_S) -> T:
    """Return the first true result of `probe`. `what` completes "waiting for ..."."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.002
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout_s:g} s of waiting for {what}")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.05)
    return result
