"""The memory through which large values pass between the server and the worker."""

from __future__ import annotations

import io
import os
import socket
from struct import Struct

from flambeau.worker.wire import (
    PIECE,
    PIECE_FOLLOWS,
    SLOT_BYTES,
    SLOT_COUNT,
    SLOT_MARK_BYTES,
    Bytes,
)

_DESCRIPTORS = Struct("ii")
_BUSY = b"\1".ljust(SLOT_MARK_BYTES, b"\0")
_PARTS_MAX = 1023  # IOV_MAX, less the mark


def receive_descriptors(socket_fd: int) -> tuple[int, int] | None:
    """The bodies' and the slots' descriptors, if they came with the `LOAD` frame.

    The frame itself stays in the socket.
    """
    with socket.socket(fileno=os.dup(socket_fd)) as server:
        server.setblocking(True)  # `socket.setdefaulttimeout` would have made it non-blocking.
        flags = socket.MSG_PEEK | socket.MSG_CMSG_CLOEXEC
        _, controls, _, _ = server.recvmsg(1, socket.CMSG_SPACE(_DESCRIPTORS.size), flags)
    if not controls or len(controls[0][2]) != _DESCRIPTORS.size:
        return None
    bodies_fd, slots_fd = _DESCRIPTORS.unpack(controls[0][2])
    return bodies_fd, slots_fd


class Pieces:
    """Reads values that the server sends as pieces, each in the socket or in the shared bodies."""

    def __init__(self, stream: io.BufferedReader[io.FileIO], bodies_fd: int) -> None:
        self._stream = stream
        self._bodies_fd = bodies_fd
        self._left = 0
        self._offset = PIECE_FOLLOWS

    def read(self, size: int) -> bytes:
        buffer = bytearray(size)
        self.readinto(buffer)
        return bytes(buffer)

    def readinto(self, buffer: bytearray) -> int:
        """Fill `buffer` with the value's next bytes."""
        with memoryview(buffer) as view:
            filled = 0
            while filled < len(view):
                if not self._left:
                    self._left, self._offset = PIECE.unpack(self._stream.read(PIECE.size))
                with view[filled : filled + self._left] as part:
                    if self._offset == PIECE_FOLLOWS:
                        count = self._stream.readinto(part)
                    else:
                        count = os.preadv(self._bodies_fd, [part], self._offset)
                        self._offset += count
                if not count:
                    raise EOFError
                filled += count
                self._left -= count
        return filled


def fill_slot(slots_fd: int, parts: list[Bytes], size: int) -> int | None:
    """Write a frame of `size` bytes into a free slot. Returns None if no slot took it."""
    size += SLOT_MARK_BYTES
    if size > SLOT_BYTES or len(parts) > _PARTS_MAX:
        return None
    for slot in range(SLOT_COUNT):
        if os.pread(slots_fd, 1, slot * SLOT_BYTES) == b"\0":
            try:
                written = os.pwritev(slots_fd, [_BUSY, *parts], slot * SLOT_BYTES)
            except OSError:  # Memory is short, or the size of files is limited.
                return None
            return slot if written == size else None
    return None
