"""Turn what a handler returned into a frame. A bad element fails only its request."""

from __future__ import annotations

import io
import re
import sys
from typing import Any

from flambeau.batch.encoded import EncodedResult
from flambeau.batch.failures import INVALID_OUTPUT, log_request_failure, valid_status
from flambeau.context import RequestFailure, RequestProcessor
from flambeau.files.plain_json import cause_of
from flambeau.worker import indented_json
from flambeau.worker.wire import (
    CHUNKS,
    FORMAT_JSON,
    FORMAT_NONE,
    FORMAT_TEXT,
    FRAME,
    OUTCOME_ANSWERED,
    OUTCOME_FAILED,
    RESULT,
    RESULT_HEAD_BYTES_MAX,
    RESULTS,
    RESULTS_FRAME,
    Bytes,
    Request,
)

_PLAIN_HEAD = (200, b"", b"")


class _RequestFailed(Exception):
    def __init__(self, status: int, message: str, cause: str) -> None:
        self.failure = RequestFailure(status, message, cause)


class ResultEncoder:
    def __init__(self, body_bytes_max: int) -> None:
        self._body_bytes_max = body_bytes_max
        self._header_name = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
        self._control_character = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

    def encode(
        self,
        requests: list[Request],
        results: list[Any],
        processors: list[RequestProcessor] | None,
        handler_ns: int,
        outcomes: list[int] | None = None,
    ) -> tuple[list[Bytes], int]:
        """The frame's parts, which share the bodies' memory, and their total size.

        `processors` is None when the handler set no status and no header. `outcomes` is None when
        every result is a complete answer. If a request fails here, its entry in `outcomes` is
        overwritten.
        """
        parts: list[Bytes] = [b""]
        size = RESULTS_FRAME.size
        index = 0
        for request in requests:
            body = results[index]
            try:
                status, reason, headers = (
                    _PLAIN_HEAD if processors is None else self._head(processors, index)
                )
                if type(body) is bytearray or type(body) is bytes:
                    form = FORMAT_NONE
                elif type(body) is EncodedResult:
                    if body.size > self._body_bytes_max:
                        raise self._too_large(body.size)
                    headers = (
                        _merged(reason, headers, body.headers)
                        if headers or reason
                        else body.headers
                    )
                    head = (
                        RESULT.pack(
                            request[0],
                            status,
                            OUTCOME_ANSWERED,
                            FORMAT_NONE,
                            len(reason),
                            len(headers),
                            body.size,
                        )
                        + reason
                        + headers
                    )
                    parts.append(head)
                    parts += body.parts
                    size += len(head) + body.size
                    index += 1
                    continue
                else:
                    body, form = self._serialise(body)
                if len(body) > self._body_bytes_max:
                    raise self._too_large(len(body))
                outcome = OUTCOME_ANSWERED if outcomes is None else outcomes[index]
            except _RequestFailed as error:
                status, message, cause = error.failure
                log_request_failure([request[1]], f"{message} ({cause})", error.__cause__)
                outcome, form = OUTCOME_FAILED, FORMAT_NONE
                if outcomes is not None:
                    outcomes[index] = outcome
                reason, headers, body = cause.encode(), b"", message.encode()
            head = RESULT.pack(
                request[0], status, outcome, form, len(reason), len(headers), len(body)
            )
            if reason or headers:
                head += reason + headers
            parts.append(head)
            parts.append(body)
            size += len(head) + len(body)
            index += 1
        parts[0] = RESULTS_FRAME.pack(size - FRAME.size, RESULTS, index, handler_ns)
        return parts, size

    def encode_chunks(
        self,
        requests: list[Request],
        chunks: list[Any],
        processors: list[RequestProcessor] | None,
        outcomes: list[int],
    ) -> list[Bytes]:
        """As `encode`, for a `CHUNKS` frame."""
        parts, size = self.encode(requests, chunks, processors, 0, outcomes)
        parts[0] = FRAME.pack(size - RESULTS_FRAME.size, CHUNKS, len(requests))
        return parts

    def _serialise(self, element: object) -> tuple[Bytes, int]:
        try:
            if isinstance(element, str):
                return element.encode(), FORMAT_TEXT
            if isinstance(element, (bytes, bytearray)):
                return element, FORMAT_NONE
            torch = sys.modules.get("torch")  # If nobody imported it, this is no tensor.
            if torch is not None and isinstance(element, torch.Tensor):
                # Clone it, since a view is saved with its whole storage, which holds the answers of
                # the batch's other requests.
                saved = io.BytesIO()
                torch.save(element.clone(), saved)
                return saved.getvalue(), FORMAT_NONE
            return indented_json.dumps(element).encode(), FORMAT_JSON
        except Exception as error:
            message = "Unsupported model output data type."
            # The traceback would show only our own frames, so the cause names the place instead.
            raise _RequestFailed(503, message, cause_of(error)) from None

    def _too_large(self, size: int) -> _RequestFailed:
        limit = self._body_bytes_max
        message = f"Response is {size} bytes but the limit is {limit}; raise max_response_size"
        return _RequestFailed(500, message, "max_response_size")

    def _head(self, processors: list[RequestProcessor], index: int) -> tuple[int, bytes, bytes]:
        """One response's status, reason phrase and header block."""
        try:
            processor = processors[index]
            if processor.failure is not None:
                raise _RequestFailed(*processor.failure)
            status = valid_status(processor.get_response_status_code())
            phrase = processor.get_response_status_phrase()
            reason = self._control_character.sub(" ", _text(phrase)).encode() if phrase else b""
            headers = self._header_block(processor.get_response_headers())
        except _RequestFailed:
            raise
        except Exception as error:  # The handler can put anything in these.
            raise _RequestFailed(503, INVALID_OUTPUT, type(error).__name__) from error
        if status is None:
            raise _RequestFailed(503, INVALID_OUTPUT, "the status is not from 200 to 599")
        _check_head_size(reason, headers)
        return status, reason, headers

    def _header_block(self, headers: dict[str, Any]) -> bytes:
        block = ""
        for key, value in headers.items():
            if value is None:
                continue
            name, text = _text(key), _text(value)
            if not self._header_name.fullmatch(name):
                raise _RequestFailed(503, INVALID_OUTPUT, "a header's name is not an HTTP token")
            if self._control_character.search(text):
                raise _RequestFailed(503, INVALID_OUTPUT, "a header holds a control character")
            block += f"{name}\0{text}\0"
        return block.encode()


def _merged(reason: bytes, handlers: bytes, own: bytes) -> bytes:
    """The header block `own`, after those of the handler's headers that it does not replace."""
    replaced = own.lower().split(b"\0")[:-1:2]
    fields = iter(handlers.split(b"\0"))
    kept = [
        b"%b\0%b\0" % field for field in zip(fields, fields) if field[0].lower() not in replaced
    ]
    headers = b"".join([*kept, own])
    _check_head_size(reason, headers)
    return headers


def _check_head_size(reason: bytes, headers: bytes) -> None:
    if len(reason) + len(headers) > RESULT_HEAD_BYTES_MAX:
        raise _RequestFailed(503, INVALID_OUTPUT, "the reason and headers exceed 64 KiB")


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    return value.decode("utf-8", "replace") if isinstance(value, (bytes, bytearray)) else str(value)
