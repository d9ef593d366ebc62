"""Send one batch's chunks, and know which of its requests are over."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from flambeau.batch.failures import clean_text, valid_status
from flambeau.context import Context, RequestFailure, RequestProcessor
from flambeau.errors import BatchCancelled
from flambeau.worker.replies import Replies, Role
from flambeau.worker.wire import OUTCOME_CHUNK, OUTCOME_FAILED, Request

_MESSAGE_CHARS_MAX = 16 * 1024


class Stream:
    """One batch's stream, for use from any thread. The reading thread adds to `cancelled`.

    Requests are found by id and never by position, so a thread that outlives its batch cannot write
    to the next batch's clients.
    """

    def __init__(
        self, requests: list[Request], context: Context, replies: Replies, cancelled: Container[int]
    ) -> None:
        self.requests = requests
        self._context = context
        self._replies = replies
        self._cancelled = cancelled
        self._positions = {request[1].decode(): index for index, request in enumerate(requests)}
        self._ended: set[int] = set()  # The positions of the requests that take no more chunks.

    def is_cancelled(self, request_id: str | None) -> bool:
        # Ranks never see a cancellation. They must all run the same operations, and no two would
        # notice it at the same point.
        return self._replies.role is Role.ALONE and self._open_position(request_id) is None

    def is_abandoned(self) -> bool:
        return all(map(self.is_cancelled, self._positions))

    def close(self) -> None:
        """No chunk is written once this returns."""
        with self._replies.writer.lock:
            self._ended.update(self._positions.values())

    def send_chunks(
        self, chunks: Any, request_ids: Mapping[Any, str], message: object, code: object
    ) -> None:
        """Blocks while the server is not reading. Raises once there is nobody left to send to."""
        self._replies.writer.refuse_if_forked()
        if self._replies.role is Role.FOLLOWER:
            return
        with self._replies.writer.lock:
            for by_position in self._rounds(chunks, request_ids):
                still_open = {p: chunk for p, chunk in by_position.items() if p not in self._ended}
                if still_open:
                    self._write(still_open, message, code)
        is_stale = bool(request_ids) and self._positions.keys().isdisjoint(request_ids.values())
        if is_stale or self.is_abandoned():
            raise BatchCancelled("nobody waits for these requests any more")

    def _rounds(self, chunks: Any, request_ids: Mapping[Any, str]) -> list[dict[int, Any]]:
        """Sort the chunks into frames, each of which maps a request's position to one chunk.

        Behind an envelope, a request can have several rows, each with a chunk, and so need several
        frames.
        """
        rounds: list[dict[int, Any]] = []
        counts: dict[int, int] = {}
        for key, request_id in request_ids.items():
            position = self._open_position(request_id)
            if position is None:
                continue
            count = counts.get(position, 0)
            try:
                chunk = chunks[key]
            except LookupError:
                if count:
                    continue  # The handler gave one chunk for all of this request's rows.
                raise
            if count == len(rounds):
                rounds.append({})
            rounds[count][position] = chunk
            counts[position] = count + 1
        return rounds

    def _open_position(self, request_id: str | None) -> int | None:
        position = self._positions.get(request_id or "")
        if position is None or position in self._ended:
            return None
        return None if self.requests[position][0] in self._cancelled else position

    def _write(self, chunks: dict[int, Any], message: object, code: object) -> None:
        attributes = vars(self._context)  # Reading `request_processor` would build it.
        processors = attributes.get("_batch_processors") or attributes.get("request_processor")
        if valid_status(code) != 200:
            processors = [_failing(message, code)] * len(chunks)
        elif processors is not None:
            processors = [processors[position] for position in chunks]
        requests = [self.requests[position] for position in chunks]
        outcomes = [OUTCOME_CHUNK] * len(chunks)
        writer, encoder, _, prefix = self._replies
        parts = encoder.encode_chunks(requests, list(chunks.values()), processors, outcomes)
        self._ended.update(p for p, outcome in zip(chunks, outcomes) if outcome == OUTCOME_FAILED)
        writer.send_interim([prefix, *parts])


def _failing(message: object, code: object) -> RequestProcessor:
    processor = RequestProcessor({})
    text = clean_text(message)[:_MESSAGE_CHARS_MAX]
    processor.failure = RequestFailure(valid_status(code) or 500, text, "the handler's error code")
    return processor
