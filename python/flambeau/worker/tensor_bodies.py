"""Read a binary request from the socket in the form that the envelope `tensors` takes."""

from __future__ import annotations

import io

from flambeau.tensors.tensor import InvalidTensor
from flambeau.tensors.v2_request import LENGTH_HEADER, json_size
from flambeau.worker.buffers import LARGE_BYTES, allocate
from flambeau.worker.shared_memory import Pieces

_NAME = b"\0%b\0" % LENGTH_HEADER.lower().encode()


class BodySplitter:
    def __init__(self) -> None:
        # A client mostly sends the same headers each time, so the last result is kept.
        self._last: tuple[bytes | None, int] = None, 0

    def read(
        self, stream: io.BufferedReader[io.FileIO] | Pieces, size: int, headers: bytes
    ) -> tuple[bytes, bytearray] | InvalidTensor:
        """The body's JSON and its raw tensors, or the error if its length header is wrong.

        The tensors get a buffer of their own, so that they are aligned whatever the JSON's size.
        """
        last_headers, text_size = self._last
        if headers != last_headers or text_size > size:
            try:
                text_size = json_size(_length_header(headers), size)
            except InvalidTensor as error:
                if len(stream.read(size)) != size:
                    raise EOFError from None
                return error.with_traceback(None)
            self._last = headers, text_size
        text = stream.read(text_size)
        raw_size = size - text_size
        raw = bytearray(raw_size) if raw_size < LARGE_BYTES else allocate(raw_size)
        if len(text) + stream.readinto(raw) != size:
            raise EOFError
        return text, raw


def _length_header(headers: bytes) -> str | None:
    block = b"\0" + headers.lower()
    _, found, rest = block.rpartition(_NAME)
    return rest.partition(b"\0")[0].decode(errors="replace") if found else None
