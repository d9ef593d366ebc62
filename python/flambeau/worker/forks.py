"""Keep a process that the handler forked from acting as the worker.

The child of `os.fork()` has a copy of the worker's stack and of its socket. If it returned from the
handler, or raised, it would go on to answer requests beside its parent.
"""

from __future__ import annotations

import contextlib
import os
import sys
from typing import NoReturn

from flambeau.batch.failures import log_failure


def exit_child(error: BaseException | None = None) -> NoReturn:
    """End the child as a script would end, after it returned or raised `error`."""
    status = 0 if error is None else 1
    try:
        if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
            status = int(error.code or 0) & 0xFF
        elif error is not None:
            log_failure(f"Process {os.getpid()}, which the handler forked, is exiting", error)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
    finally:
        os._exit(status)
