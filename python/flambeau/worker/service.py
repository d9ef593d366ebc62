"""Run a loaded handler on each batch that the server sends."""

from __future__ import annotations

from time import perf_counter_ns
from typing import NoReturn

from flambeau.worker.batch_context import BatchContext
from flambeau.worker.failures import Failure, batch_failure, log_request_failure, shape_failure
from flambeau.worker.loader import Handle
from flambeau.worker.reader import Reader
from flambeau.worker.results import ResultEncoder
from flambeau.worker.wire import BATCH_FAILED, Request
from flambeau.worker.writer import Writer


def serve(
    handle: Handle, context: BatchContext, reader: Reader, writer: Writer, encoder: ResultEncoder
) -> NoReturn:
    """Answer every batch once, in order, until the reader raises. Retrying is the server's job."""
    attributes = vars(context)  # Reading `context.request_processor` would build it.

    def answer_batch() -> None:  # A function, so that a batch's memory is freed before the wait.
        rows, requests = reader.read_batch()
        context.begin_batch(requests)
        writer.hold_metrics = True
        started_ns = perf_counter_ns()
        try:
            results = handle(rows, context)
        except Exception as error:
            _fail(writer, requests, batch_failure(error), error)
            return
        handler_ns = perf_counter_ns() - started_ns
        if not isinstance(results, list) or len(results) != len(requests):
            _fail(writer, requests, shape_failure(results, len(requests)))
            return
        processors = attributes.get("request_processor")
        parts, size = encoder.encode(requests, results, processors, handler_ns)
        writer.send(parts, size)

    while True:
        answer_batch()


def _fail(
    writer: Writer, requests: list[Request], failure: Failure, error: Exception | None = None
) -> None:
    log_request_failure(requests, failure.cause, error)
    writer.send_frame(BATCH_FAILED, failure.to_json())
