"""How the server starts workers and helper programs, and what they inherit from it."""

import fcntl
import os
import shutil
import signal
import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import handlers, wait_until
from support.ports import HOST
from support.site import BIN_DIR
from support.waiting import PATIENCE_S

KEYS = {"FLAMBEAU_MANAGEMENT_KEY": "k" * 32, "TS_KEYSTORE_PASS": "secret"}
RUN_PYTHON = f'exec {shutil.which("python", path=BIN_DIR) or sys.executable} "$@"'

# Notes when each load begins, and never finishes it.
STUCK = """
import threading, time

def handle(data, context):
    with open(context.model_yaml_config["loads"], "a") as loads:
        print(time.monotonic(), file=loads)
    threading.Event().wait()
"""


def sockets_of(pid):
    links = [os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    return {link for link in links if link.startswith("socket:")}


@pytest.fixture
def python(site):
    """A script that stands in for the Python of `start_beside`'s server. A test may change it."""
    path = site.folder / "python3"
    path.write_text(f"#!/bin/sh\n{RUN_PYTHON}")
    path.chmod(0o755)
    return path


def start_beside(site, python, properties=None, env=None, ready=True):
    """The server uses the Python that is in its own folder."""
    program = shutil.copy(BIN_DIR / "torchserve", python.parent)
    flags = ("--start", "--foreground", "--ncs", "--ts-config", site.write_config(properties))
    return site.start(program, *flags, env=env, ready=ready)


@contextmanager
def held_up(program):
    """Holds a lease on the file, so that the kernel holds up whoever tries to run it."""
    with program.open() as lease:
        fcntl.fcntl(lease, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: fcntl.fcntl(lease, fcntl.F_GETLEASE) != fcntl.F_WRLCK


@pytest.fixture
def four_cpus():
    """A server that starts now has 4 permits, whatever the machine."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:4])
    yield
    os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("forks", [True, False])
def test_the_server_answers_while_a_program_is_slow_to_start(site, python, forks):
    site.add_model("m", handlers.ECHO, config={"forkWorkers": forks})
    server = start_beside(site, python)
    with held_up(python) as someone_waits:
        server.management.begin("POST", "/models?url=m.mar&initial_workers=2&synchronous=false")
        wait_until(someone_waits, "the start")
        assert server.inference.begin("GET", "/v2/health/live").result(10).status == 200
        server.management.put("/models/m?min_worker=0")  # It has no process to kill yet.
        server.management.put("/models/m?min_worker=1")
    assert server.predict("m", b"hello").text == "hello"
    server.wait_for_workers("m", 1)
    wait_until(lambda: len(server.process.descendants()) == 1, "the others to be gone")


def test_management_answers_before_any_start_up_worker_has_started(site, python, four_cpus):
    site.add_model("m", handlers.ECHO)
    names = [f"m{number}" for number in range(60)]
    listed = ",".join(f"{name}=m.mar" for name in names)
    with held_up(python) as someone_waits:
        server = start_beside(site, python, {"load_models": listed}, ready=False)
        wait_until(someone_waits, "the first start")
        assert server.model_names() == sorted(names)
        assert all(worker["pid"] == -1 for worker in server.describe(names[0])["workers"])
    assert server.predict(names[-1], b"hello").text == "hello"


def test_few_workers_start_at_once_and_the_wait_is_no_timeout(site, four_cpus):
    (loads := site.folder / "loads").touch()
    site.add_model("stuck", STUCK, config={"loads": str(loads)})
    site.add_model("quick", handlers.ECHO, config={"startupTimeout": 2})
    server = site.torchserve()
    began = time.monotonic()
    server.management.post("/models?url=stuck.mar&initial_workers=12&synchronous=false")
    waiting = server.begin_predict("stuck")  # This puts its workers first.
    server.wait_for_queue("stuck", 1)

    server.management.post("/models?url=quick.mar&initial_workers=1").ok()
    wait_until(lambda: len(loads.read_text().split()) == 12, "every load to begin")
    # Lower bounds only: a stuck load keeps its permit for a second.
    times = sorted(map(float, loads.read_text().split()))
    assert times[4] - began > 0.9 and times[8] - began > 1.9
    server.send_signal(signal.SIGKILL)
    assert waiting.exception()


def test_workers_that_wait_to_start_can_be_scaled_away(site, four_cpus):
    site.add_model("stuck", STUCK, config={"loads": str(site.folder / "loads")})
    site.add_model("quick", handlers.ECHO)
    server = site.torchserve()
    server.management.post("/models?url=stuck.mar&initial_workers=40&synchronous=false")
    server.management.post("/models?url=quick.mar&initial_workers=1").ok()
    assert any(worker["pid"] == -1 for worker in server.describe("stuck")["workers"])
    server.management.delete("/models/stuck").ok()
    wait_until(lambda: len(server.process.descendants()) == 1, "only the other model's worker")


def test_a_worker_may_ask_to_die_with_its_parent(site):
    handler = f"import ctypes\nctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG\n{handlers.ECHO}"
    site.add_model("m", handler)
    server = site.torchserve("--models", "all")
    server.management.put("/models/m?min_worker=3&synchronous=true").ok()
    assert not any("lastError" in worker for worker in server.describe("m")["workers"])


def test_children_do_not_inherit_a_download_s_socket(site, python):
    report = site.folder / "report"
    python.write_text(f"#!/bin/sh\nls -l /proc/$$/fd/ >> {report}\n{RUN_PYTHON}")
    site.add_model("m", handlers.ECHO, config={"useVenv": True, "forkWorkers": False})
    server = start_beside(site, python, env={"XDG_CACHE_HOME": str(site.folder / "cache")})
    with socket.create_server((HOST, 0)) as web:
        web.settimeout(PATIENCE_S)
        url = f"http://{HOST}:{web.getsockname()[1]}/slow.mar"
        download = server.management.begin("POST", f"/models?url={url}")
        with web.accept()[0]:
            server.management.post("/models?url=m.mar&initial_workers=1").ok()
            (pid,) = server.wait_for_workers("m", 1)
            assert len(sockets_of(pid)) == 1
            assert "pipe:" in report.read_text() and "socket:" not in report.read_text()
    assert download.result().status == 400


def test_the_gatherer_gets_a_worker_s_environment_and_its_errors_are_logged(site, python):
    python.write_text(f"#!/bin/sh\nenv > {site.folder}/seen\nprintf 'no such library' >&2\nexit 3")
    env = {**KEYS, "PRIVATE": "1", "HF_HOME": "kept"}
    server = start_beside(
        site,
        python,
        properties={"allowed_urls": "hf://.*", "blacklist_env_vars": "PRIV.*"},
        env=env,
    )
    assert server.management.post("/models?url=hf://some/model").status == 500
    seen = {line.partition("=")[0] for line in (site.folder / "seen").read_text().splitlines()}
    assert "HF_HOME" in seen and seen.isdisjoint({*KEYS, "PRIVATE"})
    assert "WARN" in server.wait_for_output("hf://some/model: no such library")


def test_the_metrics_script_gets_no_keys_and_its_errors_are_logged(site):
    script = site.folder / "measure.py"
    script.write_text(f"import os, sys\nsys.exit('saw ' + str(set(os.environ) & {set(KEYS)}))")
    server = site.torchserve(properties={"system_metrics_cmd": script}, env=KEYS)
    wait_until(lambda: ": saw " in server.output(), "the script's error", timeout_s=20)
    assert ": saw set()" in server.output()
