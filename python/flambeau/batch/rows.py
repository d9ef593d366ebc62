"""Run a handler on rows that do not match its batch's requests one for one.

An envelope can make several rows of one request, and leaves out the requests that do not parse.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Generator, Iterator, Sequence
from typing import Any

from flambeau.batch.failures import shape_failure, valid_status
from flambeau.errors import PredictionException

#: A generator that calls a handler. It yields what the handler returned, and `run` sends that back,
#: awaited if the handler is a coroutine. So one piece of code serves both kinds of handler.
HandlerCall = Generator[Any, Any, Any]


def run(call: HandlerCall) -> Any:
    """Run `call` to its end and give its result, or a coroutine for it with an async handler."""
    value = None
    try:
        while not isinstance(value := call.send(value), Awaitable):
            pass
    except StopIteration as end:
        return end.value
    return _run_async(call, value)


async def _run_async(call: HandlerCall, value: Any) -> Any:
    with contextlib.closing(call):
        while True:
            value = await value if isinstance(value, Awaitable) else value
            try:
                value = call.send(value)
            except StopIteration as end:
                return end.value


@contextlib.contextmanager
def seen_as(context: Any, owners: Sequence[int]) -> Iterator[None]:
    """Make position `i` of the context mean the request that is now at `owners[i]`.

    This changes the context itself, since handlers keep the one that they were loaded with.
    """
    processors = getattr(context, "request_processor", None)
    if not processors or list(owners) == list(range(len(processors))):
        yield
        return
    request_ids, outer = context.request_ids, getattr(context, "_batch_processors", None)
    context._batch_processors = outer or processors
    context.request_processor = [processors[owner] for owner in owners]
    if request_ids:
        context.request_ids = {row: request_ids.get(owner) for row, owner in enumerate(owners)}
    try:
        yield
    finally:
        context.request_processor, context.request_ids = processors, request_ids
        context._batch_processors = outer


def spread(results: Any, kept: Sequence[int], size: int) -> Any:
    """Put `results` at the positions `kept` in a list of `size`, and fill the rest with blanks."""
    if len(kept) == size:
        return results
    if not isinstance(results, list) or len(results) != len(kept):
        failure = shape_failure(results, len(kept))
        raise PredictionException(failure.message, failure.status)
    by_position = dict(zip(kept, results))
    return [by_position.get(position, b"") for position in range(size)]


def is_success(processor: Any) -> bool:
    status = valid_status(processor.get_response_status_code())
    return processor.failure is None and status is not None and status < 300
