"""Show where a worker was when it took too long."""

from __future__ import annotations

import faulthandler
import signal

#: The server sends this at a timeout, shortly before it kills the worker. It must be the same as
#: STACKS_SIGNAL in src/worker/worker.c. Handlers may well use SIGUSR1, but hardly this one.
STACKS_SIGNAL = signal.SIGRTMAX


def show_stacks_on_signal(fd: int = 2, *, then_end: bool = True) -> None:
    """Print every thread's stack to `fd`, even while native code holds the interpreter."""
    faulthandler.register(STACKS_SIGNAL, fd, chain=then_end)
