"""Two CPUs to pin workers to, and where a worker's threads may run."""

import contextlib
import os
from pathlib import Path

import pytest

from support.processes import Process


def _node(cpu: int) -> list[str]:
    return [link.name for link in Path(f"/sys/devices/system/cpu/cpu{cpu}").glob("node*")]


_ALLOWED = sorted(os.sched_getaffinity(0))
FIRST = _ALLOWED[0]
SECOND = next((cpu for cpu in _ALLOWED[1:] if _node(cpu) == _node(FIRST)), FIRST)
TWO_CORES = {"cpu_launcher_enable": "true", "cpu_launcher_args": f"--core_list {FIRST},{SECOND}"}

needs_two_cores = pytest.mark.skipif(
    FIRST == SECOND or bool({"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & {*os.environ}),
    reason="there are no cores to divide",
)


def cpus_of(pid: int) -> list[tuple[int, ...]]:
    """The different sets of CPUs that the threads of a process and of its descendants have."""
    found = set()
    for process in (Process.of(pid), *Process.of(pid).descendants()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                found.add(tuple(sorted(os.sched_getaffinity(int(thread)))))
    return sorted(found)
