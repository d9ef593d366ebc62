"""The base class of envelopes, and the `body` envelope, which only unwraps requests."""

from __future__ import annotations

import abc
import copy
import itertools
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from flambeau.batch.failures import fail_request
from flambeau.batch.rows import HandlerCall, run, seen_as, spread
from flambeau.errors import PredictionException
from flambeau.tensors.tensor import InvalidTensor
from flambeau.tensors.v2_request import json_object

logger = logging.getLogger(__name__)


class BaseEnvelope(abc.ABC):
    """Turns a batch into rows for `handle_fn`, and its results into answers.

    `handle_fn` may be a coroutine function.
    """

    context: Any = None
    _counts: Sequence[int] = ()  # How many rows each request made, if `parse_input` records that.
    _takes_batches = True

    def __init__(self, handle_fn: Callable[[Any, Any], Any]) -> None:
        self._handle_fn = handle_fn

    @abc.abstractmethod
    def parse_input(self, data: Any) -> Any:
        """The handler's rows. A `PredictionException` fails only the requests that cause it."""

    @abc.abstractmethod
    def format_output(self, data: Any) -> Any:
        """One answer for each request, from the handler's results."""

    def handle(self, data: Any, context: Any) -> Any:
        self.context = context
        if not data or self._is_kind("describe"):
            return self._handle_fn(data, context)
        is_whole = self._takes_batches or len(data) == 1
        return run(self._answer(data, context) if is_whole else self._answer_each(data, context))

    def _answer(self, data: Any, context: Any) -> HandlerCall:
        self.context = context
        kept, rows = self._parse_sound(data)
        if not kept:
            return [b""] * len(data)
        with seen_as(context, kept):
            with seen_as(context, self._owners(rows, len(kept))):
                results = self._handle_fn(rows, context)
                # While an async handler is awaited, other batches overwrite what `parse_input`
                # stored in `self`, so this batch keeps a copy.
                envelope = copy.copy(self) if isinstance(results, Awaitable) else self
                results = yield results
            if not envelope._lines_up(results):
                self._stop_batching()
                if len(kept) > 1:
                    # The results cannot be matched to requests. The handler may have changed its
                    # rows, so fail the batch, and let the server retry each request.
                    raise PredictionException("number of batch response mismatched", 503)
            is_empty = results is None or (isinstance(results, list) and not results)
            return spread(results if is_empty else envelope.format_output(results), kept, len(data))

    def _answer_each(self, data: Any, context: Any) -> HandlerCall:
        answers = []
        for index, request in enumerate(data):
            with seen_as(context, [index]):
                answer = yield from self._answer([request], context)
                if not isinstance(answer, list) or len(answer) != 1:
                    fail_request(
                        context, 0, PredictionException("Invalid model predict output", 503)
                    )
                    answer = [b""]
            answers += answer
        return answers

    def _parse_sound(self, data: Any) -> tuple[list[int], Any]:
        """The positions of the requests that parse, and their rows. Fails each other request."""
        try:
            return list(range(len(data))), self._parse(data)
        except PredictionException as error:
            if len(data) == 1:
                fail_request(self.context, 0, error)
                return [], None
        kept = []
        for index, request in enumerate(data):
            try:
                with seen_as(self.context, [index]):
                    self._parse([request])
                kept.append(index)
            except PredictionException as error:
                fail_request(self.context, index, error)
        with seen_as(self.context, kept):
            return kept, self._parse([data[index] for index in kept]) if kept else None

    def _parse(self, data: Any) -> Any:
        self._counts = ()
        rows = self.parse_input(data)
        counts = self._counts
        if len(counts) != len(data) or not isinstance(rows, list) or len(rows) != sum(counts):
            self._counts = ()  # A subclass changed the rows, so the counts no longer apply.
        return rows

    def _owners(self, rows: Any, requests: int) -> Sequence[int]:
        if self._counts:
            return [index for index, count in enumerate(self._counts) for _ in range(count)]
        return (
            [0] * len(rows)
            if requests == 1 and isinstance(rows, list) and rows
            else range(requests)
        )

    def _lines_up(self, results: Any) -> bool:
        """Whether there is one result for each row, so that each can be matched to its request."""
        counts = self._counts
        return not counts or (isinstance(results, (list, tuple)) and len(results) == sum(counts))

    def _shares(self, results: Any) -> list[Any]:
        """Split the results by request. A batch of one request gets all of them."""
        if len(self._counts) < 2:
            return [results]
        if not BaseEnvelope._lines_up(self, results):
            raise PredictionException("number of batch response mismatched", 503)
        ends = itertools.accumulate(self._counts)
        return [results[end - count : end] for end, count in zip(ends, self._counts)]

    def _stop_batching(self) -> None:
        properties = getattr(self.context, "system_properties", None) or {}
        if self._takes_batches and properties.get("batch_size", 1) > 1:
            logger.warning(
                "The handler did not return one result for each row, so from now on it gets "
                "the requests of a batch one at a time"
            )
        self._takes_batches = False

    def _is_kind(self, header: str) -> bool:
        """Whether this is a describe or an explain batch, as `header` says.

        The server never mixes kinds of request in a batch, so checking the first is enough.
        """
        if self.context is None or not getattr(self.context, "request_processor", True):
            return False
        return bool(self.context.get_request_header(0, header) == "True")


class BodyEnvelope(BaseEnvelope):
    """Gives the handler each request's payload in place of its dict."""

    def parse_input(self, data: Any) -> Any:
        return [row.get("data") or row.get("body") for row in data]

    def format_output(self, data: Any) -> Any:
        return data


def payload_object(row: dict[str, Any]) -> dict[str, Any]:
    payload = row.get("data") or row.get("body")
    if payload is None:
        raise InvalidTensor("there is no JSON body; send one with Content-Type: application/json")
    return json_object(payload)
