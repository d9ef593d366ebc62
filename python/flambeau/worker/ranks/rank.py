"""One rank: join the relay, then be an ordinary worker with the relay as its server."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import sys
from typing import NoReturn

from flambeau.worker.environment import prepare_process
from flambeau.worker.main import main as worker_main
from flambeau.worker.replies import Role
from flambeau.worker.stacks import show_stacks_on_signal
from flambeau.worker.wire import LIFELINE_FD, SOCKET_FD


def main() -> NoReturn:
    rank = int(os.environ["LOCAL_RANK"])
    with socket.socket(socket.AF_UNIX) as relay:
        relay.connect(f"\0{sys.argv[1]}")
        relay.sendall(rank.to_bytes(4, "little"))
        _, (lifeline, received), _, _ = socket.recv_fds(relay, 1, 2)
        stacks = fcntl.fcntl(received, fcntl.F_DUPFD_CLOEXEC, LIFELINE_FD + 1)
        os.close(received)
        # Move both descriptors higher first, since either may have the number that the other needs.
        moved = [fcntl.fcntl(fd, fcntl.F_DUPFD, LIFELINE_FD + 1) for fd in (relay, lifeline)]
        os.close(lifeline)
    for fd, wanted in zip(moved, (SOCKET_FD, LIFELINE_FD)):
        os.dup2(fd, wanted)
        os.close(fd)
    _arm_lifeline()
    prepare_process()
    # A rank must last until its lifeline kills it, or its children would outlive it.
    show_stacks_on_signal(stacks, then_end=False)
    worker_main(Role.FOLLOWER if rank else Role.LEADER)


def _arm_lifeline() -> None:
    """Have the kernel kill our process group when the relay ends, however it ends.

    torchrun gives each rank a session of its own, out of reach of the server's kill.
    """
    fcntl.fcntl(LIFELINE_FD, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(LIFELINE_FD, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(LIFELINE_FD, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([LIFELINE_FD], [], [], 0)[0]:
        sys.exit("The worker ended while this rank was starting")
