"""Read how much the server has allocated and not freed, through heap_probe.c.

Resident memory would not do: it also moves with fragmentation, and with what malloc keeps.
"""

import socket
import struct
import subprocess
from pathlib import Path

from support import Site


class Heap:
    """Give `env` to the server. With `leak_bytes`, it leaks that much for each connection."""

    def __init__(self, site: Site, leak_bytes: int = 0) -> None:
        library, source = site.folder / "heap_probe.so", Path(__file__).with_name("heap_probe.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", library, source], check=True)
        self._address = str(site.folder / "heap")
        self.env = {
            "LD_PRELOAD": str(library),
            "HEAP_PROBE_SOCKET": self._address,
            "HEAP_PROBE_LEAK_BYTES": str(leak_bytes),
            "ASAN_OPTIONS": "detect_leaks=1:handle_abort=1:verify_asan_link_order=0",
            # glibc counts the freed blocks in a thread's cache as in use.
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
        }

    def live_bytes(self) -> int:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(self._address)
            return struct.unpack("N", probe.recv(8))[0]
