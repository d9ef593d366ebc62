"""The base of handlers that decode each request's input, and fail only the bad requests."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from flambeau.batch.failures import fail_request
from flambeau.errors import PredictionException
from flambeau.handlers.base import BaseHandler

_Input = TypeVar("_Input")

_NO_INPUT = (
    "The request has no input. Send it as the body, with its own Content-Type, or in a form field "
    "named data"
)


class _MissingInputError(Exception):
    """The row has nothing to decode, so the usual complaint would give the wrong cause."""


class DecodingHandler(BaseHandler):
    _batch: object = None  # The server's `data`, while `handle` runs

    def handle(self, data: Any, context: Any) -> Any:
        self._batch = data
        try:
            return super().handle(data, context)
        finally:
            self._batch = None

    def _decode_rows(
        self,
        data: Any,
        decode: Callable[[Any], Any],
        prepare: Callable[[Any], _Input],
        complaint: str,
    ) -> dict[int, _Input]:
        """Decode and prepare each row. Returns at least one input, keyed by position.

        If `decode` raises, the request is left out and gets `complaint` as a 400. If `prepare`
        raises, that is the handler's fault, and the batch fails.
        """
        inputs: dict[int, _Input] = {}
        errors: dict[int, Exception] = {}
        for index, row in enumerate(data):
            # Behind an envelope, a row can be the input itself.
            payload = (row.get("data") or row.get("body")) if isinstance(row, dict) else row
            try:
                decoded = decode(payload)
            except MemoryError:
                raise
            except Exception as error:  # Pillow's decoders raise errors of many kinds.
                errors[index] = _MissingInputError() if _is_empty(payload) else error
            else:
                inputs[index] = prepare(decoded)
        self._refuse(data, errors, complaint, is_all=not inputs)
        return inputs

    def _refuse(
        self, data: Any, errors: dict[int, Exception], complaint: str, is_all: bool = False
    ) -> None:
        if not errors:
            return
        # If a subclass passed a list of its own, a position in it does not identify a request, so
        # the whole batch must fail.
        processors = data is self._batch and getattr(self.context, "request_processor", None)
        if not processors or is_all:
            first = next(iter(errors.values()))
            raise PredictionException(_message(first, complaint), 400) from first
        for index, error in errors.items():
            fail_request(self.context, index, error, status=400, message=_message(error, complaint))


def _is_empty(payload: Any) -> bool:
    return payload is None or (isinstance(payload, (str, bytes, bytearray)) and not payload)


def _message(error: Exception, complaint: str) -> str:
    return _NO_INPUT if isinstance(error, _MissingInputError) else complaint
