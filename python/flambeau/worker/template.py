"""A model's template: import its heavy libraries once, then fork a worker on each fork request.

It never imports the handler, runs a tensor operation or starts CUDA: none of those survives a fork.
"""

from __future__ import annotations

import _socket  # `socket` would slow the start of every model, for nothing that is needed here.
import contextlib
import gc
import importlib
import json
import os
import struct
import sys
from typing import Any, NoReturn

from flambeau.worker import main as worker
from flambeau.worker.environment import add_model_to_path, prepare_process
from flambeau.worker.preload import choose_libraries, import_libraries, reseed
from flambeau.worker.survey import survey
from flambeau.worker.wire import SOCKET_FD

_PID = struct.Struct("<i")
_FDS = struct.Struct("4i")  # A worker's descriptors 1 to 4.
_FORK_REQUEST_BYTES_MAX = 256 * 1024


def main() -> NoReturn:
    prepare_process()
    control = _socket.socket(fileno=os.dup(SOCKET_FD))
    model, fds = _receive(control)
    libraries = _choose(model)
    if not libraries:
        _take_over(fds)
        control.send(_PID.pack(os.getpid()))
        control.close()
        worker.main()
    try:
        import_libraries(libraries)
    except Exception as error:
        sys.exit(f"Workers start one by one, since no template could be made: {error!r}")
    gc.collect()
    gc.freeze()  # A collection would write to every page, and so copy it.
    while _fork(control, fds):
        _, fds = _receive(control)
    reseed()
    importlib.invalidate_caches()
    worker.main()


def _receive(control: _socket.socket) -> tuple[dict[str, Any], tuple[int, ...]]:
    text, extras, _, _ = control.recvmsg(
        _FORK_REQUEST_BYTES_MAX, _socket.CMSG_SPACE(_FDS.size), _socket.MSG_CMSG_CLOEXEC
    )
    if not text:
        os._exit(0)
    return json.loads(text), _FDS.unpack(extras[0][2])


def _choose(model: dict[str, Any]) -> list[str]:
    with contextlib.suppress(Exception):  # The worker meets the same fault, and reports it.
        add_model_to_path(model["model_dir"], model["handler"], model["python_path"])
        found = survey(model["model_dir"], model["handler"])
        if model["threads"] and not found.sets_threads:
            os.environ["OMP_NUM_THREADS"] = str(model["threads"])
        return choose_libraries(model["model_dir"], found)
    return []


def _take_over(fds: tuple[int, ...]) -> None:
    for number, fd in enumerate(fds, start=1):
        os.dup2(fd, number, inheritable=number < SOCKET_FD)
        os.close(fd)


def _fork(control: _socket.socket, fds: tuple[int, ...]) -> bool:
    """True in the template, False in the worker. It is forked twice, so the server adopts it."""
    ours, theirs = _socket.socketpair()
    middle = os.fork()
    if middle == 0:
        if os.fork() != 0:
            os._exit(0)
        os.setsid()
        _take_over(fds)
        control.close()
        ours.close()
        theirs.send(_PID.pack(os.getpid()))
        if not theirs.recv(1):  # The server has not heard of it, and may start another.
            os._exit(0)
        theirs.close()
        return False
    theirs.close()
    for fd in fds:
        os.close(fd)
    os.waitpid(middle, 0)
    control.send(_PID.pack(*_PID.unpack(ours.recv(_PID.size))))
    ours.send(b"!")
    ours.close()
    return True
