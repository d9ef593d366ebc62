"""How each server is started for a case."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.cases import Case
from support import Server, Site
from support.processes import Process

# Room for one run's requests behind those that the run before it abandoned.
_QUEUE_SIZE = 1000


@dataclass(frozen=True)
class Endpoint:
    url: str
    process: Process  # The server itself, without its workers.


@dataclass(frozen=True)
class Contender:
    name: str
    start: Callable[[Case], AbstractContextManager[Endpoint]]
    warm_up_s: int


@contextmanager
def _start_flambeau(case: Case) -> Iterator[Endpoint]:
    with Site() as site:
        server = site.serve("--job-queue-size", str(_QUEUE_SIZE), _add_model(site, case))
        yield _endpoint(server, case)
        server.stop()
        if f"/predictions/{case.name}" not in server.log("access_log.log"):
            raise RuntimeError("Flambeau's access log was not on")


@contextmanager
def _start_torchserve(case: Case) -> Iterator[Endpoint]:
    with Site(original=True) as site:
        server = site.torchserve(
            "--models",
            _add_model(site, case).name,
            "--log-config",
            Path(__file__).with_name("log4j2-off.xml"),
            properties={"disable_system_metrics": "true", "job_queue_size": _QUEUE_SIZE},
        )
        yield _endpoint(server, case)
        if "/predictions/" in server.output() or any(site.folder.glob("logs/*.log")):
            raise RuntimeError("TorchServe's logging was not off")


def _add_model(site: Site, case: Case) -> Path:
    return site.add_model(case.name, case.handler.read_text(), config=case.model_config)


def _endpoint(server: Server, case: Case) -> Endpoint:
    return Endpoint(f"{server.inference.url}/predictions/{case.name}", server.process)


CONTENDERS = [
    Contender("flambeau", _start_flambeau, warm_up_s=2),
    # The JVM needs tens of thousands of requests to finish compiling its hot paths.
    Contender("torchserve", _start_torchserve, warm_up_s=30),
]
