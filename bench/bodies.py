"""Show how time and memory grow with a body's size. Exits with 1 if either is worse than linear."""

import statistics
import sys
import time
from itertools import pairwise

from bench.machine import describe_machine
from support import RawConnection, Site, handlers
from support.raw import encode_request

MB = 1_000_000
SIZES_MB = (1, 10, 100)
ROUNDS = 9
# Ten times the bytes would cost ten times as much for each, if anything were quadratic. Bodies too
# large for the processor's cache and for the allocator to keep do cost somewhat more.
STEP_RATIO_MAX = 4


def echo_seconds(connection: RawConnection, request: bytes, size: int) -> float:
    started = time.perf_counter()
    connection.send(request)
    assert len(connection.read_reply().body) == size
    return time.perf_counter() - started


def measure(size: int) -> tuple[float, int]:
    """The median time of an echo, and how far a new server's peak memory rose."""
    with Site() as site:
        site.add_model("echo", handlers.ECHO)
        limits = dict.fromkeys(("max_request_size", "max_response_size"), max(SIZES_MB) * MB)
        server = site.torchserve("--models", "all", properties=limits)
        before = server.process.memory_bytes("VmHWM")
        request = encode_request("POST", "/predictions/echo", bytes(size))
        with server.connect() as connection:
            times = [echo_seconds(connection, request, size) for _ in range(ROUNDS)]
        return statistics.median(times), server.process.memory_bytes("VmHWM") - before


def main() -> int:
    print(describe_machine())
    print(
        "| Body | Time | Time per MB | Peak memory added | Memory per MB |\n|---|---|---|---|---|"
    )
    costs = []
    for size_mb in SIZES_MB:
        seconds, grown = measure(size_mb * MB)
        costs.append((seconds / size_mb, grown / size_mb))
        print(
            f"| {size_mb} MB | {seconds * 1000:.1f} ms | {costs[-1][0] / costs[0][0]:.2f}x "
            f"| {grown / MB:.1f} MB | {costs[-1][1] / costs[0][1]:.2f}x |"
        )
    worst = max(b / a for step in pairwise(costs) for a, b in zip(*step, strict=True))
    return 0 if worst <= STEP_RATIO_MAX else 1


if __name__ == "__main__":
    sys.exit(main())
