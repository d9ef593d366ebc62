"""What every mode needs to answer a batch."""

from __future__ import annotations

import enum
from typing import NamedTuple

from flambeau.batch.failures import Failure, log_request_failure
from flambeau.loading.worker_gpu import lasting_cuda_error
from flambeau.worker.results import ResultEncoder
from flambeau.worker.wire import BATCH_FAILED, Bytes, Request, frame
from flambeau.worker.writer import Writer


class Role(enum.Enum):
    """This process's role in its worker, which may be a group of ranks under torchrun."""

    ALONE = enum.auto()
    LEADER = enum.auto()  # The rank that answers
    FOLLOWER = enum.auto()  # A rank whose results nobody reads


class Replies(NamedTuple):
    """Sends a batch's answers.

    `prefix` is written before every frame. In async mode it is the `SELECT` that names the batch.
    """

    writer: Writer
    encoder: ResultEncoder
    role: Role
    prefix: bytes = b""

    def send(self, parts: list[Bytes], size: int) -> None:
        self.writer.send([self.prefix, *parts], len(self.prefix) + size)

    def send_blanks(self, requests: list[Request]) -> None:
        """Answer a batch with empty results, when nobody will read them."""
        self.send(*self.encoder.encode(requests, [b""] * len(requests), None, 0))

    def fail(
        self, requests: list[Request], failure: Failure, error: BaseException | None = None
    ) -> None:
        self.writer.exit_if_forked(error)
        log_request_failure([request[1] for request in requests], failure.cause, error)
        if lost := lasting_cuda_error():
            # Exit without an answer, so that the server runs the batch again on a new worker.
            raise SystemExit("CUDA is no longer usable: " + str(lost).partition("\n")[0])
        data = frame(BATCH_FAILED, failure.to_json())
        self.send([data], len(data))
