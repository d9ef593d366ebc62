"""Make unary gRPC calls with h2load, for a fixed time, to a server on this machine."""

import re
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from bench.inputs import Sample
from bench.wrk import Run
from support import rpc
from support.waiting import PATIENCE_S

_PREFIX_BYTES = 5


def run_h2load(url: str, sample: Sample, *, connections: int, seconds: float, check: bool) -> Run:
    """Raise if any call fails. The body of `sample` is the request's message.

    h2load sees neither statuses nor messages, and a failed call is an HTTP 200. But such a call has
    no message, so the bytes received must be those of one reply for each call. With `check`,
    grpcio also makes calls during the run, and compares each reply.
    """
    address = urlsplit(url)
    if address.hostname != "127.0.0.1" or address.port is None:
        raise ValueError(f"the benchmark only loads servers on loopback, not {url}")
    message = sample.body
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(1) as background,
        rpc.Channel(address.port) as channel,
    ):

        def call() -> bytes:
            reply = channel.raw.unary_unary(address.path)(message, timeout=PATIENCE_S)
            sample.check(reply)
            return reply

        reply_bytes = _PREFIX_BYTES + len(call())
        data, log = Path(folder, "data"), Path(folder, "log")
        data.write_bytes(b"\0" + len(message).to_bytes(4) + message)
        command = ["h2load", f"--clients={connections}", f"--data={data}"]
        command += [f"--duration={round(seconds * 1000)}ms"]
        command += ["--header=content-type: application/grpc", "--header=te: trailers"]
        command += [f"--log-file={log}", url]
        load = background.submit(subprocess.check_output, command, text=True, timeout=seconds + 60)
        while check and not load.done():
            call()
        output = load.result()
        call()  # Waits behind the calls that h2load abandoned.
        calls = [line.split("\t") for line in log.read_text().splitlines()]

    (data_bytes,) = re.findall(r"\((\d+)\) data", output)
    # The end of the run can fall anywhere in each connection's last call.
    is_whole = 1 < len(calls) <= int(data_bytes) / reply_bytes <= len(calls) + connections
    if not is_whole or " 0 failed, 0 errored, 0 timeout" not in output:
        raise RuntimeError(f"calls to {url} failed or got a wrong reply:\n{output}")
    percentiles = statistics.quantiles((int(micros) for _, _, micros in calls), n=100)
    return Run(len(calls) / seconds, percentiles[49], percentiles[98])
