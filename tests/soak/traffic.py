"""The soak's clients. Each checks every answer that it waits for."""

import itertools
import random
import socket
import struct
import threading
import time
from collections.abc import Mapping

from soak.ledger import Failure, Ledger
from support import RawConnection, Reply, Server
from support.raw import encode_request

# All clients send on the same beat, so that a light load still fills batches and queues.
BEAT_S = 0.06
LEAVING_SHARE = 0.03
LARGE_SHARE = 0.01

# For each model, the share of its requests that carry each fault. The fast one has few, since it
# is written ahead only after a hundred good batches in a row.
FAULT_SHARES = {
    "batched": {
        "raise": 0.005,
        "wrong-length": 0.002,
        "wrong-type": 0.002,
        "unserialisable": 0.002,
        "oversized": 0.002,
        "exit": 0.001,
        "segfault": 0.001,
        "garbage": 0.001,
        "hang": 0.0001,
    },
    "fast": {"raise": 0.001, "exit": 0.001},
}


class Client:
    def __init__(
        self, server: Server, ledger: Ledger, model: str, name: str, versions: Mapping[str, int]
    ) -> None:
        """`versions` holds each model's default version, as last confirmed."""
        self._server = server
        self._ledger = ledger
        self._model = model
        self._target = f"/predictions/{model}"
        self._name = name
        self._versions = versions

    def run(self, chance: random.Random, stop: threading.Event) -> None:
        shares = FAULT_SHARES[self._model]
        faults, weights = ["", *shares], [1 - sum(shares.values()), *shares.values()]
        with self._server.connect() as connection:
            for number in itertools.count():
                if stop.wait(BEAT_S - time.monotonic() % BEAT_S):
                    return
                tag = f"{self._name}-{number}"
                (fault,) = chance.choices(faults, weights)
                size = chance.randrange(300_000 if chance.random() < LARGE_SHARE else 200)
                body = f"{tag} {fault}\n".encode() + chance.randbytes(size)
                if chance.random() < LEAVING_SHARE:
                    self._send_and_leave(body, chance)
                else:
                    self._ask(connection, tag, fault, body)

    def _send_and_leave(self, body: bytes, chance: random.Random) -> None:
        request = encode_request("POST", self._target, body)
        with self._server.connect() as connection:
            connection.send(request[: chance.choice([None, None, chance.randrange(len(request))])])
            time.sleep(chance.choice([0, 0.001, 0.005]))
            if chance.random() < 0.5:
                reset = struct.pack("ii", 1, 0)
                connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)
        self._ledger.count("disconnects")

    def _ask(self, connection: RawConnection, tag: str, fault: str, body: bytes) -> None:
        version = self._versions[self._model]
        sent_s = time.monotonic()
        self._ledger.count("requests")
        try:
            reply = connection.request("POST", self._target, body)
        except (OSError, AssertionError) as error:
            raise AssertionError(f"{tag} got no answer: {error!r}") from error
        if reply.status == 200 and not fault and _is_own_answer(reply, body, version):
            self._ledger.count("correct answers")
        elif reply.status < 500:
            self._ledger.problems.append(f"{tag} {fault} got a wrong answer: {reply}")
        elif fault:
            self._ledger.count("poison inputs failed")
        else:
            failure = Failure(self._model, tag, sent_s, time.monotonic(), reply.text)
            self._ledger.failures.append(failure)


def _is_own_answer(reply: Reply, body: bytes, oldest_version: int) -> bool:
    return (
        reply.body == body
        and reply.headers["x-seen-id"] == reply.headers["x-request-id"]
        and int(reply.headers["x-version"]) >= oldest_version
    )
