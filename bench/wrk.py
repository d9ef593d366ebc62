"""Run wrk once, for a fixed time, against a server on this machine."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Run:
    requests_per_s: float
    median_us: float
    p99_us: float


def run_wrk(
    url: str, body: bytes, *, connections: int, seconds: int, expected_reply: bytes | None = None
) -> Run:
    """Raise if any request fails or, given `expected_reply`, if any reply differs from it."""
    if urlsplit(url).hostname != "127.0.0.1":
        raise ValueError(f"the benchmark only loads servers on loopback, not {url}")
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for name, content in (("body", body), ("expected", expected_reply)):
            if content is not None:
                files.append(Path(folder, name))
                files[-1].write_bytes(content)
        options = ["--threads=1", f"--connections={connections}", f"--duration={seconds}s"]
        script = Path(__file__).with_name("wrk.lua")
        output = subprocess.check_output(
            ["wrk", *options, "--timeout=30s", f"--script={script}", url, "--", *files],
            text=True,
            timeout=seconds + 60,
        )
    figures = json.loads(output.splitlines()[-1])
    if figures["failures"] or not figures["requests"]:
        raise RuntimeError(f"requests to {url} failed or got a wrong reply:\n{output}")
    rate = figures["requests"] / (figures["duration_us"] / 1e6)
    return Run(rate, figures["median_us"], figures["p99_us"])
