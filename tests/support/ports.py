"""Hand out loopback ports that no other test process will take."""

import random
import socket

HOST = "127.0.0.1"
_BLOCK_SIZE = 8
# Below the kernel's ephemeral range, so that no client's socket lands on a reserved port.
_BLOCK_STARTS = range(20000, 29000, _BLOCK_SIZE)


class Ports:
    """A run of consecutive free ports, reserved until `release`."""

    def __init__(self) -> None:
        first, self._lock = _reserve_block()
        self.inference = first
        self.management = first + 1
        self.metrics = first + 2
        self.grpc_inference = first + 3
        self.grpc_management = first + 4
        self.spare = first + 5

    def release(self) -> None:
        self._lock.close()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _reserve_block() -> tuple[int, socket.socket]:
    for first in random.SystemRandom().sample(_BLOCK_STARTS, len(_BLOCK_STARTS)):
        # An abstract socket name is a lock that spans processes and dies with its holder.
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0flambeau-test-ports-{first}")
            for port in range(first, first + _BLOCK_SIZE):
                with socket.socket() as probe:
                    probe.bind((HOST, port))
        except OSError:
            lock.close()
        else:
            return first, lock
    raise RuntimeError("no free block of loopback ports")
