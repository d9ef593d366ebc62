"""`cpu_launcher_enable` pins workers to their own cores, and moves them without a restart."""

import json
import os

import pytest

from support import onnx_models, wait_until
from support.pinning import FIRST, SECOND, TWO_CORES, cpus_of, needs_two_cores
from support.stand_in_torch import TORCH

pytestmark = needs_two_cores

# Has a second thread, and a child in a session of its own. The child ends when the worker does.
HANDLER = """
import os, subprocess, threading, torch

AT_LOAD = sorted(os.sched_getaffinity(0))
threading.Thread(target=threading.Event().wait, daemon=True).start()
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)

def handle(data, context):
    threads = os.environ["OMP_NUM_THREADS"]
    forked = torch.IMPORTED_BY != os.getpid()
    return data and [{"pid": os.getpid(), "at_load": AT_LOAD, "threads": threads, "forked": forked}]
"""


def start(site, properties=TWO_CORES):
    libraries = site.folder / "libraries"
    libraries.mkdir()
    (libraries / "torch.py").write_text(
        f"{TORCH}get_num_threads = lambda: int(os.environ['OMP_NUM_THREADS'])"
    )
    env = {"PYTHONPATH": str(libraries)}
    return site.torchserve("--models", "all", properties=properties, env=env)


def scale(server, workers, *expected):
    """Scale, and wait until every thread of each worker is on the `expected` CPUs."""
    server.management.put(f"/models/m?min_worker={workers}&synchronous=true").ok()
    pids = server.wait_for_workers("m", workers)
    wait_until(lambda: sorted(map(cpus_of, pids)) == [[cpus] for cpus in expected], "the pins")
    return pids


def answers(server, count):
    found = {}

    def ask():
        answer = server.predict("m").ok()
        found[answer["pid"]] = answer
        return len(found) == count

    wait_until(ask, "an answer from each worker")
    return list(found.values())


@pytest.mark.parametrize("forked", [False, True])
def test_running_workers_are_moved_when_the_model_scales(site, forked):
    site.add_model("m", HANDLER, config={"forkWorkers": forked, "minWorkers": 2})
    server = start(site)
    pids = scale(server, 2, (FIRST,), (SECOND,))
    seen = sorted((a["at_load"], a["threads"], a["forked"]) for a in answers(server, 2))
    assert seen == [([FIRST], "1", forked), ([SECOND], "1", forked)]

    (kept,) = scale(server, 1, (FIRST, SECOND))
    assert kept in pids
    quota = int(site.run("flambeau", "_cores").stdout)
    assert server.predict("m").ok()["threads"] == "2" or quota == 1
    assert kept in scale(server, 3, (FIRST,), (FIRST,), (SECOND,))
    assert f"is pinned to CPUs {SECOND}" in server.output()


def test_a_replacement_takes_its_predecessors_cores(site):
    site.add_model("m", HANDLER, config={"minWorkers": 2, "maxRequestsPerWorker": 3})
    server = start(site)
    assert {len(answer["at_load"]) for answer in answers(server, 5)} == {1}
    wait_until(
        lambda: sorted(map(cpus_of, server.wait_for_workers("m", 2))) == [[(FIRST,)], [(SECOND,)]],
        "the workers to have a core each",
    )


@onnx_models.needs_worker
def test_native_workers_are_moved_too(site):
    model = {"modelName": "m", "modelVersion": "1.0", "handler": "flambeau.onnx"}
    manifest = {"runtime": "python", "model": {**model, "serializedFile": "model.onnx"}}
    graph = onnx_models.model("(float[N] x) => (float[N] y) { y = Neg(x) }")
    site.add_model(
        "m", "", files={"model.onnx": graph, "MAR-INF/MANIFEST.json": json.dumps(manifest)}
    )
    server = start(site)
    (first,) = scale(server, 1, (FIRST, SECOND))
    assert os.readlink(f"/proc/{first}/exe").endswith("/flambeau-onnx")
    assert first in scale(server, 2, (FIRST,), (SECOND,))


def test_arguments_need_the_launcher_and_a_possible_value(site):
    impossible = {**TWO_CORES, "cpu_launcher_args": "--node_id 4096"}
    assert "--node_id 4096 has none of the CPUs" in site.refusal(properties=impossible)
    site.add_model("m", HANDLER, config={"minWorkers": 2})
    server = start(site, {**impossible, "cpu_launcher_enable": "false"})
    assert "cpu_launcher_args has no effect without cpu_launcher_enable" in server.output()
    assert server.predict("m").ok()["at_load"] == sorted(os.sched_getaffinity(0))
