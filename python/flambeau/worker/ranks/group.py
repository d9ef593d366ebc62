"""The ranks of one worker: how they join it, and how they end."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import struct
import threading

from flambeau.worker.reader import Reader
from flambeau.worker.writer import Writer

_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


class Rank:
    def __init__(self, connection: socket.socket, pid: int) -> None:
        self.number = int.from_bytes(connection.recv(4, socket.MSG_WAITALL), "little")
        self.pid = pid
        self.process_group = os.getpgid(pid)
        #: Released for each batch that this rank has finished.
        self.finished = threading.Semaphore(0)
        # The rank's lifeline: our end closes only when this process exits.
        theirs, _ours = os.pipe()
        self._stacks, their_stacks = os.pipe()
        socket.send_fds(connection, [b"\0"], [theirs, their_stacks])
        os.close(theirs)
        os.close(their_stacks)
        fd = connection.detach()
        self.reader = Reader(fd, decode_values=False)
        self.writer = Writer(fd)

    def pass_stacks(self) -> None:
        """Print the rank's stacks in whole lines. Otherwise those of two ranks would mix."""
        with open(self._stacks, "rb") as lines:
            for line in lines:
                os.write(2, b"rank %d: %b" % (self.number, line))


class Group:
    def __init__(self) -> None:
        #: The socket is in Linux's abstract namespace, so a killed worker leaves no file behind.
        self.address = f"flambeau-ranks-{os.urandom(16).hex()}"
        self.ranks: list[Rank] = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self.address}")
        self._listener.listen(socket.SOMAXCONN)

    def gather(self, count: int) -> None:
        """Wait until `count` ranks have joined, and put them in order."""
        with self._listener:
            while len(self.ranks) < count:
                connection, _ = self._listener.accept()
                with connection:
                    pid, uid, _ = _CREDENTIALS.unpack(
                        connection.getsockopt(
                            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
                        )
                    )
                    if uid == os.geteuid():  # Any user can connect to an abstract socket.
                        self.ranks.append(Rank(connection, pid))
        self.ranks.sort(key=lambda rank: rank.number)

    def send_signal(self, number: int) -> None:
        for rank in self.ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(rank.pid, number)

    def kill(self) -> None:
        """Kill each rank's process group.

        A living rank dies when its lifeline closes, but this also reaches a dead rank's children.
        """
        for process_group in {rank.process_group for rank in self.ranks} - {os.getpgrp()}:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process_group, signal.SIGKILL)
