"""Hold batches inside the `handlers.GATED` handler until the test lets them go."""

import json
import select
import socket
from dataclasses import dataclass
from pathlib import Path

from support.waiting import PATIENCE_S


@dataclass(frozen=True)
class HeldBatch:
    bodies: list[str]
    pid: int
    _connection: socket.socket

    def release(self) -> None:
        self._connection.close()


class Gate:
    """Give `config` to the model, and each of its batches stops here."""

    def __init__(self, path: Path) -> None:
        self.config = {"gate": str(path)}
        self._held: list[HeldBatch] = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(PATIENCE_S)
        self._listener.bind(str(path))
        self._listener.listen()

    def next_batch(self) -> HeldBatch:
        """Wait until a worker begins a batch."""
        connection, _ = self._listener.accept()
        with connection.makefile() as reader:
            bodies, pid = json.loads(reader.readline())
        self._held.append(HeldBatch(bodies, pid, connection))
        return self._held[-1]

    def has_batch(self) -> bool:
        """Whether a batch has arrived that `next_batch` has not returned yet."""
        return bool(select.select([self._listener], [], [], 0)[0])

    def pass_batch(self) -> list[str]:
        """Let the next batch through, and return its bodies."""
        batch = self.next_batch()
        batch.release()
        return batch.bodies

    def open(self) -> None:
        """Release what is held, and hold nothing from now on."""
        self._listener.close()
        for batch in self._held:
            batch.release()
