"""The case that echoes a 100 MB tensor, and one of 10 MB to compare its time with."""

import argparse
import http.client
import time
from contextlib import closing
from statistics import median

from bench.contenders import TENSORS_ENVELOPE
from bench.inputs import Sample, tensor_sample
from bench.programs import NO_GPU
from bench.results import Result
from support import Site
from support.ports import HOST
from support.processes import Process
from support.waiting import PATIENCE_S

_MB = 1_000_000
_SMALL_MB, _LARGE_MB = 10, 100
_HEAD_BYTES_MAX = 4096  # Room for the JSON that comes before a tensor.
_HANDLER = 'def handle(data, context):\n    return data and [{"y": row["x"]} for row in data]\n'


def run(options: argparse.Namespace) -> Result:
    echoes = 3 * options.rounds
    result = Result(notes=[f"One connection; medians of {echoes} echoes of each size."])
    if "flambeau" in options.only:
        with result.attempt("flambeau"):
            small_s, _ = _measure(_SMALL_MB * _MB, echoes)
            large_s, peak_bytes = _measure(_LARGE_MB * _MB, echoes)
            result.settings["flambeau"] = "1 worker"
            result.figures["flambeau"] = {
                "p50_ms": large_s * 1000,
                "peak_ratio": peak_bytes / (_LARGE_MB * _MB),
                "time_ratio": (large_s / _LARGE_MB) / (small_s / _SMALL_MB),
            }
    return result


def _measure(size: int, echoes: int) -> tuple[float, int]:
    """The median time of an echo from a new server, and its worker's peak resident memory."""
    sample = tensor_sample(size, factor=1)
    with Site() as site:
        site.add_model("model", _HANDLER, config=TENSORS_ENVELOPE)
        limits = dict.fromkeys(("max_request_size", "max_response_size"), size + _HEAD_BYTES_MAX)
        server = site.torchserve("--models", "all", properties=limits, env=NO_GPU)
        (pid,) = server.wait_for_workers("model", 1)
        # One buffer takes every reply, so that the client's page faults are not in the time.
        buffer = memoryview(bytearray(size + _HEAD_BYTES_MAX))
        connection = http.client.HTTPConnection(HOST, site.ports.inference, timeout=PATIENCE_S)
        with closing(connection):
            _warm_up, *times_s = (_echo(connection, sample, buffer) for _ in range(echoes + 1))
        return median(times_s), Process.of(pid).memory_bytes("VmHWM")


def _echo(connection: http.client.HTTPConnection, sample: Sample, buffer: memoryview) -> float:
    start = time.perf_counter()
    connection.request("POST", "/v2/models/model/infer", sample.body, sample.headers)
    length = connection.getresponse().readinto(buffer)
    elapsed_s = time.perf_counter() - start
    sample.check(bytes(buffer[:length]))
    return elapsed_s
