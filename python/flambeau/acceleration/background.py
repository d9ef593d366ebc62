"""Run a job in a forked copy of the worker, which can crash or hang without harming it.

A fork gives the job the model exactly as the handler built it, with no pickling and no second load.
The exporter patches torch's global state while it runs, so it must not share a process with
requests.
"""

from __future__ import annotations

import contextlib
import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from flambeau.acceleration.offer import describe_error

Result = dict[str, Any]

# Requests come first, but a job on a saturated host still gets about a quarter of a core.
_NICENESS = 5
_TIME_LIMIT_S = 30 * 60


def run_in_background(job: Callable[[], Result], on_done: Callable[[Result], None]) -> None:
    """`on_done` gets the result on another thread. A failure gives a result with a `reason`."""
    ours, theirs = socket.socketpair()
    with theirs:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warns of a fork in a process with threads.
            pid = os.fork()
        if pid == 0:
            _be_child(job, theirs)
    threading.Thread(
        target=lambda: on_done(_wait(pid, ours)), name="flambeau-acceleration", daemon=True
    ).start()


def _wait(pid: int, channel: socket.socket) -> Result:
    with channel, channel.makefile("rb") as stream:
        line = stream.readline()
    code = None
    with contextlib.suppress(ChildProcessError):  # The handler may reap children itself.
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if line.endswith(b"\n"):
        return dict(json.loads(line))
    if code == -signal.SIGALRM:
        return {"reason": f"The trial did not end within {_TIME_LIMIT_S // 60} minutes."}
    cause = f" ({signal.strsignal(-code)})" if code and code < 0 else ""
    return {"reason": f"The trial's process died{cause}."}


def _be_child(job: Callable[[], Result], channel: socket.socket) -> NoReturn:
    try:
        _detach(channel.fileno())
        # A new thread has none of the forking thread's state: no inference mode, and no OpenMP
        # team, whose threads did not survive the fork.
        threading.Thread(target=_work, args=(job, channel), daemon=True).start()
        channel.recv(1)  # Returns when the worker ends, however it ends.
    finally:
        os._exit(1)


def _detach(kept_fd: int) -> None:
    """Let go of all that belongs to the worker, and give way to it."""
    gc.freeze()  # A collection would copy every page, and could run the handler's finalizers.
    null = os.open(os.devnull, os.O_RDWR)
    # Replace the descriptors instead of closing them, since Python objects still own the numbers.
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd not in (kept_fd, null):
            os.dup2(null, fd)
    # Another thread may have held the locks of the old streams at the moment of the fork.
    sys.stdout = sys.stderr = os.fdopen(null, "w")
    logging.disable()
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.alarm(_TIME_LIMIT_S)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    with contextlib.suppress(OSError):
        os.nice(_NICENESS)
    with contextlib.suppress(OSError):  # If memory runs out, the kernel kills this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")


def _work(job: Callable[[], Result], channel: socket.socket) -> NoReturn:
    try:
        try:
            torch.set_num_threads(1)
            result = job()
        except BaseException as error:
            result = {"reason": describe_error(error)}
        channel.sendall(json.dumps(result).encode() + b"\n")
    finally:
        os._exit(0)
