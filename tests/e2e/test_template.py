"""Workers fork from a template. A stand-in for torch is quick, and shows who imported it."""

import os
import signal
from pathlib import Path

import pytest

from support import wait_until
from support.processes import Process
from support.stand_in_torch import TORCH

HANDLER = """
import os, subprocess, sys
from parts.model import torch
HANDLER_IMPORTED_BY = os.getpid()
print("hello from", os.getpid())

def handle(data, context):
    if data and data[0]["body"] == b"exit":
        sys.exit(3)
    if data and data[0]["body"] == b"orphan":
        return [subprocess.check_output("sleep 0.1 >&- & echo $!", shell=True)]
    return data and [{
        "pid": os.getpid(), "parent": os.getppid(), "torch": torch.IMPORTED_BY, "seen": torch.SEEN,
        "handler": HANDLER_IMPORTED_BY, "fds": sorted(map(int, os.listdir("/proc/self/fd"))),
    }]
"""


@pytest.fixture
def start(site):
    def start(handler=HANDLER, torch=TORCH, ready=True, **config):
        (libraries := site.folder / "libraries").mkdir()
        (libraries / "torch.py").write_text(torch)
        files = {"parts/model.py": "from .deep import torch", "parts/deep.py": "import json, torch"}
        site.add_model("m", handler, config=config or None, files=files)
        return site.torchserve("--models", "all", env={"PYTHONPATH": str(libraries)}, ready=ready)

    return start


def test_workers_share_the_import_of_torch_and_nothing_of_the_handler(start):
    server = start(minWorkers=3)
    pids = server.wait_for_workers("m", 3)
    answers = [server.predict("m").ok() for _ in range(3)]
    assert sorted(answer["pid"] for answer in answers) == sorted(pids)
    (template,) = {answer["torch"] for answer in answers}
    assert template not in pids
    for answer in answers:
        assert (answer["handler"], answer["parent"]) == (answer["pid"], server.process.pid)
        # After the protocol's five come the two of shared memory, and the listing's own.
        assert answer["fds"][:5] == list(range(5)) and len(answer["fds"]) == 8
    line = server.wait_for_output(f"hello from {pids[1]}")
    assert "W-9001-m_1.0-stdout" in line
    server.management.put("/models/m?min_worker=0&synchronous=true").ok()
    wait_until(lambda: not server.process.descendants(), "the template to go with the last worker")


def test_a_forked_worker_s_end_is_explained_and_it_is_forked_again(start):
    server = start(maxAttempts=1)
    before = server.predict("m").ok()
    assert server.predict("m", b"exit").json()["detail"] == "the worker exited with status 3"
    after = server.predict("m").ok()
    assert after["pid"] != before["pid"] and after["torch"] == before["torch"]


def test_workers_outlive_their_template_and_the_next_gets_a_new_one(start):
    server = start()
    before = server.predict("m").ok()
    os.kill(before["torch"], signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{before['torch']}").exists(), "the template to be reaped")
    assert server.predict("m").ok() == before
    os.kill(before["pid"], signal.SIGKILL)
    after = server.predict("m").ok()
    assert after["torch"] not in (before["torch"], after["pid"])


def test_a_killed_server_takes_the_template_and_its_workers_along(start):
    server = start()
    family = server.process.descendants()
    assert len(family) == 2
    server.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(Process.is_running, family)), "them to die")


def test_a_handler_s_orphans_are_reaped(start):
    orphan = int(start().predict("m", b"orphan").body)
    wait_until(lambda: not Path(f"/proc/{orphan}").exists(), "the orphan to be reaped")


@pytest.mark.parametrize(
    "options",
    [
        {"forkWorkers": False},
        {"torch": f"{TORCH}\ncuda.is_initialized = lambda: True"},
        {"torch": f"{TORCH}\nif os.getenv('PYTORCH_NVML_BASED_CUDA_CHECK'): os._exit(1)"},
    ],
    ids=["asked", "cuda-started", "template-dies"],
)
def test_a_worker_can_start_by_itself(start, options):
    server = start(**options)
    answer = server.predict("m").ok()
    assert answer["torch"] == answer["pid"]
    assert len(server.process.descendants()) == 1


def test_a_variable_that_the_handler_sets_is_seen_by_its_imports(start):
    server = start(f"import os\nos.environ['SET_BY_HANDLER'] = 'yes'\n{HANDLER}", minWorkers=2)
    server.wait_for_workers("m", 2)
    assert [server.predict("m").ok()["seen"] for _ in range(2)] == ["yes", "yes"]


def test_an_import_that_fails_is_reported_by_the_worker(start):
    server = start(torch="raise ImportError('no libtorch')", ready=False)
    assert "ImportError: no libtorch" in server.wait_for_output("W-9000-m_1.0 failed to load")


def test_an_import_that_hangs_once_costs_one_startup_timeout(start, site):
    mark = site.folder / "hung"
    hang = f"if not os.path.exists('{mark}'): open('{mark}', 'w'); __import__('time').sleep(600)"
    server = start(torch=f"{TORCH}\n{hang}", startupTimeout=2)
    assert server.predict("m").status == 200
    assert "startupTimeout" in server.describe("m")["workers"][0]["lastError"]
