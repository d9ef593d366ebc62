"""How a model is run with no server, to find the rate that no server can beat."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.cases import Case, Setup
from bench.clients import total_memory_mb
from bench.inputs import APPS, Sample, engine_cache, model_files
from bench.programs import environment
from bench.wrk import Run
from support.processes import Process


@dataclass(frozen=True)
class Bare:
    """Stands where an `Endpoint` does, but each process feeds itself."""

    workers: list[subprocess.Popen[str]]

    @property
    def process(self) -> Process:
        return Process.of(self.workers[0].pid)

    def load(
        self, samples: list[Sample], connections: int, seconds: float, *, check: bool = False
    ) -> Run:
        for worker in self.workers:
            print(seconds, file=worker.stdin, flush=True)
        return Run(sum(float(worker.stdout.readline()) for worker in self.workers), None, None)

    def memory_mb(self) -> float:
        return sum(total_memory_mb(Process.of(worker.pid)) for worker in self.workers)


def _graph(case: Case, setup: Setup) -> Path:
    """The very graph that Flambeau runs, since it could beat a slower one."""
    if not case.is_accelerated:
        return model_files(case.model) / "resnet18.onnx"
    graphs = list(engine_cache(case.model, setup.int8).glob("*/model.onnx"))
    if not graphs:
        raise RuntimeError("Flambeau has not prepared this engine yet, so run it in this case too")
    return max(graphs, key=lambda graph: graph.stat().st_mtime)


@contextmanager
def start_bare(case: Case, setup: Setup) -> Iterator[Bare]:
    with ExitStack() as stack:
        workers = []
        for _ in range(setup.workers):
            worker = subprocess.Popen(
                [sys.executable, APPS / "bare.py"],
                env=environment(case, setup, graph=str(_graph(case, setup))),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        bare = Bare(workers)
        bare.load([], 0, 0)
        yield bare
