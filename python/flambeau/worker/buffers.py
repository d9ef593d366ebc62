"""Memory for large values, which the socket fills without its being cleared or mapped first."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

#: From this size on, `allocate` is faster than `bytearray`.
LARGE_BYTES = 64 * 1024

_MADV_HUGEPAGE = 14
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# A smaller block comes from the heap, where the next batch can reuse it. A larger one gets a
# mapping of its own, which goes back to the kernel when it is freed. glibc allows no higher limit.
_HEAP_BLOCK_BYTES_MAX = 32 * 1024 * 1024
# malloc gives the heap's end back to the kernel only when this much of it is free.
_KEPT_BYTES_MAX = 128 * 1024 * 1024


def allocate(size: int) -> bytearray:
    """A bytearray that may hold earlier requests' bytes. The caller must overwrite all of it."""
    return _allocator()(size)


@functools.cache
def _allocator() -> Callable[[int], bytearray]:
    """This runs at the first large value, so a worker that never gets one keeps malloc as it is."""
    try:
        import ctypes

        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)
        uncleared = prototype(("PyByteArray_FromStringAndSize", ctypes.pythonapi))
        libc = ctypes.CDLL(None)
    except (ImportError, AttributeError, OSError):  # Python can be built without ctypes.
        return bytearray
    # By default, glibc returns a batch's memory to the kernel, and the next batch then takes a page
    # fault for every 4 KiB. That costs more than receiving the bytes.
    if hasattr(libc, "mallopt") and not _is_malloc_tuned():
        libc.mallopt(_M_MMAP_THRESHOLD, _HEAP_BLOCK_BYTES_MAX)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES_MAX)

    def allocate_uncleared(size: int) -> bytearray:
        buffer: bytearray = uncleared(None, size)
        if size >= _HEAP_BLOCK_BYTES_MAX:
            # This block is a new mapping. With huge pages, filling it takes far fewer faults.
            address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
            skipped = -address % os.sysconf("SC_PAGESIZE")
            start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
            libc.madvise(start, length, _MADV_HUGEPAGE)
        return buffer

    return allocate_uncleared


def _is_malloc_tuned() -> bool:
    """Whether the user has chosen glibc's thresholds."""
    return (
        "MALLOC_MMAP_THRESHOLD_" in os.environ
        or "MALLOC_TRIM_THRESHOLD_" in os.environ
        or "_threshold" in os.environ.get("GLIBC_TUNABLES", "")
    )
