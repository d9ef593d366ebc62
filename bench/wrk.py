"""Run wrk once, for a fixed time, against a server on this machine."""

import json
import math
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from bench.inputs import Sample
from bench.machine import CORES

_PATIENCE_S = 8  # A run too short for any reply is doubled, up to this.


@dataclass(frozen=True)
class Run:
    rate: float  # Requests per second.
    median_us: float | None
    p99_us: float | None
    distance: float = 0  # Of the checked reply that was furthest from its exact answer.


def run_wrk(
    url: str,
    sample: Sample,
    *,
    connections: int,
    seconds: float,
    expected_reply: bytes | None = None,
) -> Run:
    """Raise if any request fails or, given `expected_reply`, if any reply differs from it."""
    if urlsplit(url).hostname != "127.0.0.1":
        raise ValueError(f"the benchmark only loads servers on loopback, not {url}")
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for name, content in (("body", sample.body), ("expected", expected_reply)):
            if content is not None:
                files.append(Path(folder, name))
                files[-1].write_bytes(content)
        threads = min(connections, max(1, CORES // 4))
        script = Path(__file__).with_name("wrk.lua")
        command = ["wrk", f"--threads={threads}", f"--connections={connections}", "--timeout=30s"]
        command += [f"--header={name}: {value}" for name, value in sample.headers.items()]
        command += [
            f"--duration={math.ceil(seconds) + 1}s",
            f"--script={script}",
            url,
            "--",
            *files,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            with suppress(subprocess.TimeoutExpired):
                wrk.wait(seconds)
            wrk.send_signal(signal.SIGINT)  # Its own duration is in whole seconds.
            output = wrk.communicate(timeout=60)[0]
    if wrk.returncode:
        raise RuntimeError(f"wrk exited with {wrk.returncode}:\n{output}")
    figures = json.loads(output.splitlines()[-1])
    if not figures["failures"] and not figures["requests"] and seconds < _PATIENCE_S:
        return run_wrk(
            url, sample, connections=connections, seconds=2 * seconds, expected_reply=expected_reply
        )
    if figures["failures"] or not figures["requests"]:
        raise RuntimeError(f"requests to {url} failed or got a wrong reply:\n{output}")
    rate = figures["requests"] / (figures["duration_us"] / 1e6)
    return Run(rate, figures["median_us"], figures["p99_us"])
