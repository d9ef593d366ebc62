"""Describe a failure for the server and its clients, and log it for the operator."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Iterable
from typing import Any, NamedTuple

from flambeau.context import RequestFailure
from flambeau.errors import PredictionException
from flambeau.extras import remedy_for
from flambeau.files.plain_json import NotJson, cause_of

INVALID_OUTPUT = "Invalid model predict output"

_STATUSES = range(200, 600)
# This keeps a failure's frame under its size limit, however much JSON escapes the text.
_TEXT_CHARS_MAX = 16 * 1024
_OUT_OF_MEMORY_TEXTS = (
    "CUDA out of memory",
    "CUDA error: out of memory",
    "CUDA failed with error out of memory",  # CTranslate2 on a GPU
    "failed to allocated memory",  # CTranslate2 on a CPU, in its own spelling
    "MPS backend out of memory",
    "_STATUS_ALLOC_FAILED",  # cuBLAS and cuDNN
    "DefaultCPUAllocator: ",
)


class Failure(NamedTuple):
    """The failure of a load or of a whole batch.

    Only `detail` may hold data from a request, since every client of the batch sees the other
    fields.
    """

    status: int
    message: str
    cause: str
    detail: str

    def to_json(self) -> bytes:
        return json.dumps(self._asdict()).encode()


def load_failure(error: BaseException, model_dir: str) -> Failure:
    if is_out_of_memory(error):
        failure = _failure(507, "System out of memory", error)
    else:
        failure = _failure(500, "Model failed to load", error)
    return failure._replace(detail=failure.detail + _text(_place(error, model_dir)))


def batch_failure(error: BaseException) -> Failure:
    if isinstance(error, PredictionException):
        # A subclass may not have called our constructor.
        status = valid_status(getattr(error, "error_code", None)) or 500
        return _failure(status, _text(getattr(error, "message", "Prediction failed")), error)
    if is_out_of_memory(error):
        return _failure(507, "Out of resources", error)
    return _failure(503, "Prediction failed", error)


def shape_failure(results: object, expected: int) -> Failure:
    """The failure for a handler that did not return a list with one element per request."""
    if isinstance(results, list):
        cause = f"the handler returned {len(results)} results for a batch of {expected}"
        return Failure(503, "number of batch response mismatched", cause, cause)
    cause = f"the handler returned {type(results).__name__} instead of a list"
    return Failure(503, INVALID_OUTPUT, cause, cause)


def fail_request(
    context: Any,
    index: int,
    error: BaseException,
    *,
    status: int | None = None,
    message: str | None = None,
) -> None:
    """Fail the request at `index` and let the rest of its batch go on.

    The client gets the reply that `error` would give a whole batch, unless `status` or `message`
    is given. The handler must still return a result for this request, which is discarded. If a
    request fails twice, the first failure stands, since the second is usually its consequence.

    A handler's unit tests have no server, and so no single request to fail: there this raises.
    """
    processor = processor_at(context, index)
    if processor is None:
        raise error
    if processor.failure is None:
        usual = batch_failure(error)
        text = usual.message if message is None else _text(message)
        processor.failure = RequestFailure(status or usual.status, text, usual.cause)


def processor_at(context: Any, index: int) -> Any:
    """The request's `RequestProcessor`, or None outside a server, as in a handler's unit tests."""
    processors = getattr(context, "request_processor", None)
    return processors[index] if processors else None


def valid_status(code: object) -> int | None:
    """`code` as an int, or None if a final HTTP reply cannot have that status."""
    try:
        status: int = int(code)  # type: ignore[call-overload]
    except (TypeError, ValueError, OverflowError):
        return None
    return status if status in _STATUSES else None


def log_failure(summary: str, error: BaseException | None = None) -> None:
    """Write to stderr directly, since a handler may have reconfigured `logging`."""
    lines = [summary, "\n"]
    if error is not None:
        lines += traceback.format_exception(type(error), error, error.__traceback__)
        if remedy := remedy_for(error):
            lines += [f"For {sys.executable}, {remedy}\n"]
    sys.stderr.write("".join(lines))


def log_request_failure(
    request_ids: Iterable[bytes], cause: str, error: BaseException | None = None
) -> None:
    ids = ", ".join(request_id.decode() for request_id in request_ids)
    if isinstance(error, PredictionException):  # Its class alone would say nothing.
        cause = f"{cause}: {batch_failure(error).message!r}"
    log_failure(f"Prediction failed for request {ids}: {cause}", error)


def clean_text(value: object) -> str:
    """`value` as text that the server's JSON parser accepts: valid Unicode without NUL."""
    return str(value).encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")


def _failure(status: int, message: str, error: BaseException) -> Failure:
    cause, text = type(error).__name__, _text(error)
    if isinstance(error, NotJson):
        return Failure(status, message, cause_of(error), cause_of(error))
    if remedy := remedy_for(error):
        return Failure(status, message, f"{cause}: {remedy}", f"{cause}: {remedy}")
    return Failure(status, message, cause, f"{cause}: {text}" if text else cause)


def _place(error: BaseException, model_dir: str) -> str:
    """The last line of the model's own code that ran, and the line that raised if that differs."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith("<")  # Python's import machinery
    ]
    folder = os.path.join(model_dir, "")
    own = [frame for frame in frames if frame[0].startswith(folder)]
    if not own:
        return ""
    places = dict.fromkeys((own[-1], frames[-1]))
    texts = (f"{file.removeprefix(folder)}, line {line}" for file, line in places)
    return f" (in {'; raised in '.join(texts)})"


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(
        text in _text(error) for text in _OUT_OF_MEMORY_TEXTS
    )


def _text(value: object) -> str:
    try:
        return clean_text(value)[:_TEXT_CHARS_MAX]
    except Exception:
        return f"<unprintable {type(value).__name__}>"
