"""Send part of an answer before the handler returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def send_intermediate_predict_response(
    ret: Any, req_id_map: Mapping[Any, str], message: str, code: int, context: Any
) -> None:
    """Send `ret[i]` as a chunk to the request `req_id_map[i]`, for each key `i` of the map.

    Any thread may call this. It blocks while a client is slow, and raises `BatchCancelled` once
    every request of the batch is cancelled. A `code` other than 200 fails those requests with
    `message`. With no server, as in a handler's unit tests, it does nothing.
    """
    stream = getattr(context, "cl_socket", None)
    if stream is not None:
        stream.send_chunks(ret, req_id_map, message, code)
