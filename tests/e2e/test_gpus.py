"""Counting GPUs and giving them to workers. No GPU is used: nvidia-smi is a script."""

import os
import sys
from pathlib import Path

import pytest

from support import wait_until
from support.prometheus import Page

NVIDIA_SMI = """#!/bin/sh
case "$1" in
--query-gpu=index,uuid) printf '0, GPU-aaaa\\n1, GPU-bbbb\\n2, GPU-cccc\\n' ;;
*) echo '0, GPU-aaaa, [N/A], [N/A], 100, [Insufficient Permissions]
1, GPU-bbbb, 20, 2, 250, 1000
2, GPU-cccc, 30, 3, 500, 1000' ;;
esac
"""

# Each worker leaves the GPU that it was given in a file named after its process.
NOTES_ITS_GPU = """
import json, os

def handle(data, context):
    with open(os.path.join(os.environ["TMPDIR"], f"gpu-{os.getpid()}"), "w") as file:
        json.dump(context.system_properties["gpu_id"], file)
"""


@pytest.fixture
def start(site, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    program = site.folder / "bin/nvidia-smi"
    program.parent.mkdir()
    program.write_text(NVIDIA_SMI)
    program.chmod(0o755)
    path = os.pathsep.join([str(program.parent), str(Path(sys.executable).parent)])

    def start(visible=None, config=None, serve=False, **properties):
        archive = site.add_model("model", NOTES_ITS_GPU, config=config)
        env = {"PATH": path} | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
        if serve:
            return site.serve(archive, "--disable-token-auth", env=env)
        properties = {"default_workers_per_model": None, **properties}
        return site.torchserve("--models", "all", properties=properties, env=env)

    return start


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "1 2 0"),
        ({"number_of_gpu": 2}, "1 0"),
        ({"visible": "GPU-cccc,0"}, "1 0"),
        ({"visible": "2,-1,0"}, "0"),
        ({"visible": "2,MIG-dddd"}, "1 0"),
        ({"serve": True, "config": {"minWorkers": 4}}, "0 1 2 0"),
        ({"visible": "", "default_workers_per_model": 1}, "null"),
        ({"config": {"deviceType": "CPU", "minWorkers": 1}}, "null"),
        ({"config": {"deviceIds": [2, 0]}}, "2 0 2"),
        ({"config": {"deviceIds": [0, 3], "minWorkers": 2}}, "1 2"),
    ],
    ids=str,
)
def test_workers_take_the_gpus_in_turn(site, start, options, expected):
    server = start(**options)
    server.wait_for_workers("model", len(expected.split()))
    description = server.describe("model")
    workers = description["workers"]
    assert [(site.temp / f"gpu-{w['pid']}").read_text() for w in workers] == expected.split()
    assert {worker["gpu"] for worker in workers} == {expected != "null"}
    assert description["deviceType"] == ("cpu" if expected == "null" else "gpu")
    assert description.get("deviceIds") == ([2, 0] if expected == "2 0 2" else None)


@pytest.mark.parametrize(
    ("visible", "missing", "count"), [("1,0,3,2", "3", 2), ("GPU-dd,0", "GPU-dd", 0)]
)
def test_the_visible_gpus_end_at_one_that_does_not_exist(site, start, visible, missing, count):
    server = start(visible, {"minWorkers": 3})
    gpus = [(site.temp / f"gpu-{pid}").read_text() for pid in server.wait_for_workers("model", 3)]
    assert gpus == (["1", "0", "1"] if count else ["null"] * 3)
    server.wait_for_output(f'CUDA_VISIBLE_DEVICES names "{missing}", which nvidia-smi does not')


def test_what_nvidia_smi_cannot_measure_is_left_out(start):
    server = start("0")
    wait_until(lambda: Page(server).values("GPUMemoryUsed"), "the system metrics")
    page = Page(server)
    assert page.values("GPUUtilization") == page.values("GPUMemoryUtilization") == []
    assert server.describe("model")["workers"][0]["gpuUsage"] == (
        "gpuId::0 utilization.gpu [%]::[N/A] utilization.memory [%]::[N/A] "
        "memory.used [MiB]::100 MiB"
    )


def test_usage_is_reported_under_the_index_that_workers_see(start):
    server = start("2,GPU-bb", {"minWorkers": 1})
    wait_until(lambda: Page(server).values("GPUUtilization"), "the system metrics")
    page = Page(server)
    names = ("GPUUtilization", "GPUMemoryUsed", "GPUMemoryUtilization")
    assert [page.value(name, DeviceId="0") for name in names] == [30, 500, 50]
    assert [page.value(name, DeviceId="1") for name in names] == [20, 250, 25]
    assert page.values("GPUUtilization", DeviceId="2") == []
    assert server.describe("model")["workers"][0]["gpuUsage"] == (
        "gpuId::1 utilization.gpu [%]::20 % utilization.memory [%]::2 % memory.used [MiB]::250 MiB"
    )


NOTES_ITS_DEVICES = """
import os

def handle(data, context):
    with open(os.path.join(os.environ["TMPDIR"], f"gpu-{os.getpid()}"), "w") as file:
        file.write(os.environ["CUDA_VISIBLE_DEVICES"])
"""


def test_parallel_workers_get_separate_blocks_of_the_visible_gpus(site, start):
    config = {"parallelType": "custom", "parallelLevel": 2, "minWorkers": 4}
    site.add_model("split", NOTES_ITS_DEVICES, config=config)
    server = start("2,GPU-aaaa,MIG-d,1,MIG-e", {"minWorkers": 1})
    pids = server.wait_for_workers("split", 2)
    assert [(site.temp / f"gpu-{pid}").read_text() for pid in pids] == ["2,GPU-aaaa", "MIG-d,1"]
    assert [worker["id"] for worker in server.describe("split")["workers"]] == ["29500", "29502"]

    site.add_model("wide", NOTES_ITS_DEVICES, config={**config, "parallelLevel": 6})
    assert server.management.post("/models?url=wide.mar").error() == (
        500,
        "WorkerInitializationException",
        "No enough gpu devices for model:wide parallelLevel:6",
    )
