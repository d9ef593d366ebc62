"""A result that is ready for the socket, and may still share the memory of a handler's arrays."""

from __future__ import annotations

from typing import Union

Part = Union[bytes, bytearray, memoryview]


class EncodedResult:
    """A body of `size` bytes in several parts, which are written without being joined.

    `headers` is a header block of the worker protocol, and includes the content type.
    """

    __slots__ = ("headers", "parts", "size")

    def __init__(self, headers: bytes, parts: list[Part], size: int) -> None:
        self.headers = headers
        self.parts = parts
        self.size = size

    def detach(self) -> None:
        """Copy the shared memory. This is needed if the handler can run again before the write."""
        self.parts = [bytes(part) for part in self.parts]
