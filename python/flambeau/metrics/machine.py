"""Measure the machine and its processes, for a script that `system_metrics_cmd` names.

The server's own measurements do not use this module. Each function that measures the machine adds
its values to `system_metrics`. The lines that the server reads from a script are logged at the
level INFO, so the script must send its log to standard output.
"""

from __future__ import annotations

import contextlib
import inspect
import logging
import os
import shutil
import subprocess
from pathlib import Path
from types import ModuleType
from typing import TextIO

from flambeau.metrics.sample import Dimension, Metric

logger = logging.getLogger(__name__)

_MIB = 1024**2
_GIB = 1024**3
_NVIDIA_SMI = (
    "nvidia-smi",
    "--query-gpu=index,utilization.gpu,memory.used,memory.total",
    "--format=csv,noheader,nounits",
)
_NVIDIA_SMI_TIMEOUT_S = 20

system_metrics: list[Metric] = []
dimension = [Dimension("Level", "Host")]
_last_ticks = (0, 0)  # The idle and the total CPU time, when `cpu_utilization` last ran.


def cpu_utilization() -> None:
    """Since the last call. The first call measures since the machine started."""
    global _last_ticks
    # The eight fields are user, nice, system, idle, iowait, irq, softirq and steal.
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    now = ticks[3] + ticks[4], sum(ticks)
    idle, total = now[0] - _last_ticks[0], now[1] - _last_ticks[1]
    _last_ticks = now
    _add("CPUUtilization", _percent(total - idle, total), "percent")


def memory_used() -> None:
    total, available = _memory_bytes()
    _add("MemoryUsed", (total - available) / _MIB, "MB")


def memory_available() -> None:
    _add("MemoryAvailable", _memory_bytes()[1] / _MIB, "MB")


def memory_utilization() -> None:
    total, available = _memory_bytes()
    _add("MemoryUtilization", _percent(total - available, total), "percent")


def disk_used() -> None:
    _add("DiskUsage", shutil.disk_usage("/").used / _GIB, "GB")


def disk_available() -> None:
    _add("DiskAvailable", shutil.disk_usage("/").free / _GIB, "GB")


def disk_utilization() -> None:
    usage = shutil.disk_usage("/")
    _add("DiskUtilization", _percent(usage.used, usage.used + usage.free), "percent")


def gpu_utilization(num_of_gpu: int) -> None:
    """Measure the first GPUs that nvidia-smi lists. A value that it lacks is left out."""
    if num_of_gpu <= 0:
        return
    output = subprocess.check_output(_NVIDIA_SMI, text=True, timeout=_NVIDIA_SMI_TIMEOUT_S)
    for line in output.splitlines()[:num_of_gpu]:
        index, busy, used, total = map(str.strip, line.split(","))
        device = Dimension("DeviceId", index)
        if busy.isdigit():
            _add("GPUUtilization", int(busy), "percent", device)
        if used.isdigit() and total.isdigit():
            _add("GPUMemoryUsed", int(used), "MB", device)
            _add("GPUMemoryUtilization", _percent(int(used), int(total)), "percent", device)


def collect_all(mod: ModuleType, num_of_gpu: int) -> None:
    """Call each public function of `mod`. Then log all of `system_metrics`, and an empty line."""
    for name, function in inspect.getmembers(mod, inspect.isfunction):
        if name == "gpu_utilization":
            function(num_of_gpu)
        elif name != "collect_all" and not name.startswith("_"):
            function()
    for metric in system_metrics:
        logger.info("%s", metric)
    logger.info("")


def get_cpu_usage(pid: int | str) -> int:
    """Despite the name, the process's resident memory in bytes. It is 0 if the process is gone."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        pages = Path(f"/proc/{int(pid)}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")
    return 0


def check_process_mem_usage(stdin: TextIO) -> None:
    """Read a line of comma-separated pids, and log `PID:BYTES` for each."""
    for pid in stdin.readline().replace(",", " ").split():
        logger.info("%s:%d", pid, get_cpu_usage(pid))


def _add(name: str, value: float, unit: str, *more: Dimension) -> None:
    system_metrics.append(Metric(name, value, unit, [*dimension, *more]))


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 1) if whole else 0.0


def _memory_bytes() -> tuple[int, int]:
    """The machine's total and available memory."""
    lines = map(str.split, Path("/proc/meminfo").read_text().splitlines())
    kib = {name: int(value) for name, value, *_ in lines}
    return kib["MemTotal:"] * 1024, kib["MemAvailable:"] * 1024
