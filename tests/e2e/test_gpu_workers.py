"""Python workers that are given a GPU. No GPU is used: torch is support/stand_in_torch.py."""

import os
import sys

import pytest

from support import onnx_models
from support.site import Site
from support.stand_in_torch import CUDA_TORCH

TOO_OLD = "The NVIDIA driver on your system is too old"
ASSERTED = "CUDA error: device-side assert triggered"

OVERRIDING = """
import os, sys, torch
from ts.torch_handler.base_handler import BaseHandler
AT_IMPORT = [torch.precision, "torch_tensorrt" in sys.modules]
torch.set_float32_matmul_precision("highest")

class Handler(BaseHandler):
    def initialize(self, context):
        pass

    def handle(self, data, context):
        if data[0]["body"] == b"break":
            torch.cuda.error = "CUDA error: device-side assert triggered\\nCompile with..."
        if data[0]["body"] == b"raise" or torch.cuda.error:
            raise RuntimeError("It failed")
        is_forked = torch.IMPORTED_BY != os.getpid()
        return [{"at_import": AT_IMPORT, "precision": torch.precision, "forked": is_forked}]
"""
EXTENDING = OVERRIDING.replace(
    "        pass",
    "        self._load_any_model = lambda *_: None\n        super().initialize(context)",
)
ASYNC = OVERRIDING.replace("def handle", "async def handle")


def start(site, **env):
    packages = site.folder / "packages"
    packages.mkdir()
    (packages / "torch.py").write_text(CUDA_TORCH)
    (packages / "torch_tensorrt.py").touch()
    # Without nvidia-smi on PATH, the server takes the variable's word for the GPU.
    path = os.path.dirname(sys.executable)
    env |= {"PYTHONPATH": str(packages), "CUDA_VISIBLE_DEVICES": "0", "PATH": path}
    return site.torchserve("--models", "all", env=env)


@pytest.fixture(scope="module")
def working(module_site):
    module_site.add_model("overriding", OVERRIDING)
    module_site.add_model("extending", EXTENDING)
    module_site.add_model("async", ASYNC, config={"asyncCommunication": True})
    module_site.add_model("cpu", OVERRIDING, config={"deviceType": "cpu"})
    return start(module_site)


@pytest.fixture(scope="module")
def unusable():
    with Site() as site:
        site.add_model("overriding", OVERRIDING)
        site.add_model("extending", EXTENDING)
        site.add_model("cpu", OVERRIDING, config={"deviceType": "cpu"})
        site.add_model("other", OVERRIDING + "\nsys.modules['tensorflow'] = os")
        yield start(site, STAND_IN_CUDA_PROBLEM=f"{TOO_OLD}\n(found version 12040)")


def worker_of(server, model):
    server.wait_for_workers(model, 1)
    return server.describe(model)["workers"][0]


@pytest.mark.parametrize("model", ["overriding", "extending"])
def test_importing_base_handler_sets_torch_up_once_after_the_fork(working, model):
    answer = working.predict(model, b"-").ok()
    assert answer == {"at_import": ["high", True], "precision": "highest", "forked": True}
    worker = worker_of(working, model)
    assert (worker["gpu"], "gpuError" in worker) == (True, False)


def test_a_cpu_worker_is_not_set_up_for_a_gpu(working):
    assert working.predict("cpu", b"-").ok()["at_import"] == [None, False]


@pytest.mark.parametrize("model", ["overriding", "async"])
def test_only_an_error_that_cuda_keeps_replaces_the_worker(working, model):
    pid = worker_of(working, model)["pid"]
    assert working.predict(model, b"raise").status == 503
    assert worker_of(working, model)["pid"] == pid
    assert working.predict(model, b"break").error()[::2] == (500, "Worker died.")
    assert working.predict(model, b"-").status == 200
    assert f"CUDA is no longer usable: {ASSERTED}" in worker_of(working, model)["lastError"]


@pytest.mark.parametrize("model", ["overriding", "extending"])
def test_a_worker_that_cannot_use_its_gpu_says_so(unusable, model):
    problem = f"torch 9.9 cannot use CUDA: {TOO_OLD} (found version 12040)"
    worker = worker_of(unusable, model)
    assert (worker["gpu"], worker["gpuUsage"], worker["gpuError"]) == (False, "N/A", problem)
    line = f"{model}_1.0 runs on the CPU, although it was given GPU 0: {problem}"
    unusable.wait_for_output(line)
    assert "WARN" in next(each for each in unusable.output().splitlines() if line in each)
    assert unusable.predict(model, b"-").status == 200


def test_the_status_shows_the_real_device(module_site, unusable):
    worker_of(unusable, "overriding")
    models = unusable.management.get("/status").ok()["models"]
    (worker,) = next(model["workers"] for model in models if model["name"] == "overriding")
    assert "gpu" not in worker
    assert TOO_OLD in worker["gpuError"]
    shown = module_site.run("flambeau", "status", "--interval=0.01", unusable.management.url)
    assert f"  On the CPU: {worker['gpuError']}\n" in shown.stdout


@pytest.mark.parametrize(("model", "has_gpu"), [("cpu", False), ("other", True)])
def test_torch_is_not_blamed_where_it_may_not_matter(unusable, model, has_gpu):
    worker = worker_of(unusable, model)
    assert (worker["gpu"], "gpuError" in worker) == (has_gpu, False)


@onnx_models.needs_worker
def test_the_onnx_worker_reports_its_device_too(site):
    path = site.folder / "model.onnx"
    path.write_bytes(onnx_models.model("(float[N] x) => (float[N] y) { y = Neg(x) }"))
    server = site.serve(path, env={"CUDA_VISIBLE_DEVICES": "MIG-none"})
    server.wait_for_output("runs on the CPU, although it was given GPU 0: ONNX Runtime cannot")
