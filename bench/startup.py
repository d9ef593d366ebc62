"""The cases that time a start: of a server, and of more workers. Both use `torchserve`."""

import argparse
import http.client
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench.clients import ask, run_laps, total_memory_mb
from bench.contenders import NOOP_HANDLER
from bench.inputs import EXAMPLES, echo_sample, model_samples
from bench.programs import NO_GPU
from bench.results import Result
from support import Site
from support.ports import HOST
from support.waiting import PATIENCE_S

_POLL_S = 0.005


def launch(options: argparse.Namespace) -> Result:
    note = f"From `torchserve --start` to a correct reply; medians of {options.rounds} launches."
    return _compare(_launch, options.rounds, options, note)


def scale(options: argparse.Namespace) -> Result:
    note = "One synchronous scaling call. Memory is read after load, before and after the call."
    return _compare(_scale, 1, options, note)


def _compare(
    run: Callable[[Site], dict[str, float]], rounds: int, options: argparse.Namespace, note: str
) -> Result:
    result = Result(notes=[note])
    for name in ("flambeau", "torchserve-default"):
        if name in options.only:
            with result.attempt(name):
                runs = []
                for _ in range(rounds):
                    with Site(original=name != "flambeau") as site:
                        runs.append(run(site))
                result.figures[name] = {key: median(each[key] for each in runs) for key in runs[0]}
                result.settings[name] = "1 worker at the start"
    return result


def _launch(site: Site) -> dict[str, float]:
    site.add_model("model", NOOP_HANDLER)
    url, sample = f"http://{HOST}:{site.ports.inference}/predictions/model", echo_sample(64)
    given_up = threading.Event()

    def first_answer() -> float | None:
        while not given_up.wait(_POLL_S):
            try:
                ask(url, sample)
            except (OSError, http.client.HTTPException):
                continue
            return time.perf_counter()
        return None

    with ThreadPoolExecutor(1) as background:
        answered = background.submit(first_answer)
        try:
            start = time.perf_counter()
            server = site.torchserve("--models", "model.mar", env=NO_GPU, ready=False)
            launch_s = answered.result(PATIENCE_S) - start
        finally:
            given_up.set()
    return {"launch_s": launch_s, "memory_mb": total_memory_mb(server.process)}


def _scale(site: Site) -> dict[str, float]:
    samples = list(model_samples("resnet18").values())
    shutil.copy(EXAMPLES / "resnet18.mar", site.store)
    server = site.torchserve("--models", "resnet18.mar", env=NO_GPU)

    def memory_after_load_mb() -> float:
        run_laps(f"{server.inference.url}/predictions/resnet18", samples, 8, 1)
        return total_memory_mb(server.process)

    before_mb = memory_after_load_mb()
    start = time.perf_counter()
    server.management.put("/models/resnet18?min_worker=4&max_worker=4&synchronous=true").ok()
    server.wait_for_workers("resnet18", 4)
    scale_s = time.perf_counter() - start
    after_mb = memory_after_load_mb()
    return {"scale_s": scale_s, "worker_mb": (after_mb - before_mb) / 3, "memory_mb": after_mb}
