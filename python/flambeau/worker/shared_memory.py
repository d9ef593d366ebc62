"""The memory through which large values pass between the server and the worker."""

from __future__ import annotations

import io
import mmap
import os
import socket
from struct import Struct
from typing import NamedTuple

from flambeau.worker.wire import (
    PIECE,
    PIECE_FOLLOWS,
    SLOT_BYTES,
    SLOT_COUNT,
    SLOT_MARK_BYTES,
    Bytes,
)

_DESCRIPTORS = Struct("ii")


class SharedMemory(NamedTuple):
    bodies: memoryview
    slots: mmap.mmap


def receive_memory(socket_fd: int) -> SharedMemory | None:
    """The shared memory, if its descriptors came with the `LOAD` frame and it can be mapped.

    The frame itself stays in the socket.
    """
    with socket.socket(fileno=os.dup(socket_fd)) as server:
        server.setblocking(True)  # `socket.setdefaulttimeout` would have made it non-blocking.
        flags = socket.MSG_PEEK | socket.MSG_CMSG_CLOEXEC
        _, controls, _, _ = server.recvmsg(1, socket.CMSG_SPACE(_DESCRIPTORS.size), flags)
    if not controls or len(controls[0][2]) != _DESCRIPTORS.size:
        return None
    bodies_fd, slots_fd = _DESCRIPTORS.unpack(controls[0][2])
    try:
        bodies = mmap.mmap(bodies_fd, 0, access=mmap.ACCESS_READ)
        return SharedMemory(memoryview(bodies), mmap.mmap(slots_fd, 0))
    except OSError:  # The address space is limited. The socket can carry everything.
        return None
    finally:
        os.close(bodies_fd)
        os.close(slots_fd)


class Pieces:
    """Reads values that the server sends as pieces, each in the socket or in the shared bodies."""

    def __init__(self, stream: io.BufferedReader[io.FileIO], bodies: memoryview) -> None:
        self._stream = stream
        self._bodies = bodies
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
                        count = len(part)
                        part[:] = self._bodies[self._offset : self._offset + count]
                        self._offset += count
                if not count:
                    raise EOFError
                filled += count
                self._left -= count
        return filled


def fill_slot(slots: mmap.mmap, parts: list[Bytes], size: int) -> int | None:
    """Write a frame of `size` bytes into a free slot. Returns None if no slot took it."""
    if SLOT_MARK_BYTES + size > SLOT_BYTES:
        return None
    for slot in range(SLOT_COUNT):
        start = slot * SLOT_BYTES
        if not slots[start]:
            slots[start] = 1
            slots.seek(start + SLOT_MARK_BYTES)
            for part in parts:
                slots.write(part)
            return slot
    return None
