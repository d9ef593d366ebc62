"""How a model is run with no server, to find the rate that no server can beat."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from bench.cases import Case, Setup
from bench.clients import total_memory_mb
from bench.inputs import APPS, Sample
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


@contextmanager
def start_bare(case: Case, setup: Setup) -> Iterator[Bare]:
    with ExitStack() as stack:
        workers = []
        for _ in range(setup.workers):
            worker = subprocess.Popen(
                [sys.executable, APPS / "bare.py"],
                env=environment(case, setup),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        bare = Bare(workers)
        bare.load([], 0, 0)
        yield bare
