"""`flambeau-onnx` when it is given a GPU. No GPU is used: see support/stand_in_onnx_cuda.c."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from e2e.test_onnx_worker import ask, data, identity, ready, start  # noqa: F401
from python.fake_core import ON_CPU
from support import ROOT, onnx_models
from support.oip import tensor

pytestmark = onnx_models.needs_worker

STAND_IN = ROOT / os.environ.get("FLAMBEAU_BIN_DIR", "build/release") / "libstand_in_onnx_cuda.so"
CUDA_12, CUDA_13 = "cublas/lib/libcublasLt.so.12", "cu13/lib/libcudart.so.13"
# Each row grows by a share for each row of its batch, as rounding differs with the batch's size.
DRIFTING = """(float[N] x) => (float[N] y) {{
    count = Shape(x)
    rows = Cast<to = 1>(count)
    share = Constant<value = float[1] {{{share}}}>()
    growth = Mul(rows, share)
    drift = Mul(x, growth)
    y = Add(x, drift)
}}"""


@pytest.fixture
def on_gpu(start, tmp_path):  # noqa: F811
    def on_gpu(graph, library=CUDA_13, is_installed=True):
        packages = tmp_path / "site [packages], {1}"
        binaries, needed = packages / "onnxruntime/capi", packages / "nvidia" / library
        for folder in (binaries, needed.parent):
            folder.mkdir(parents=True)
        shutil.copy(STAND_IN, binaries / "libonnxruntime.so.1")
        (binaries / "libonnxruntime_providers_cuda.so").touch()
        if is_installed:
            shutil.copy(STAND_IN, needed)
        package = Path(importlib.util.find_spec("onnxruntime").origin).parent
        (real,) = package.glob("capi/libonnxruntime.so*")
        env = {"STAND_IN_REAL": str(real), "STAND_IN_NEEDS": str(needed)}
        return start(graph, env, gpu=0, python_path=str(packages))

    return on_gpu


def failing_with(text):
    """ONNX Runtime's error has the name of the node that failed, so the name can play CUDA."""
    return f"""(int64[N] x) => (int64[N] y) {{
        table = Constant<value = int64[2] {{10, 20}}>()
        ["{text}"] y = Gather(table, x)
    }}"""


@pytest.mark.parametrize("library", [CUDA_12, CUDA_13, "cudnn/lib/libcudnn.so.9"])
def test_pips_cuda_libraries_are_found(on_gpu, library):
    worker = ready(on_gpu(identity("int64"), library))
    assert data(worker.batch(ask(tensor([1])))[0]) == [[1]]


def test_a_missing_library_is_reported_and_the_cpu_is_used(on_gpu):
    worker = on_gpu(identity("int64"), is_installed=False)
    assert worker.expect(ON_CPU)[1] == b"ONNX Runtime cannot use CUDA: a CUDA library is not open"
    assert data(ready(worker).batch(ask(tensor([1])))[0]) == [[1]]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available", 503),
        ("CUDNN error executing cudnnAddTensor", 503),
        ("CUDA error cudaErrorMemoryAllocation:out of memory", 507),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED", 507),
    ],
)
def test_an_error_of_the_device_is_logged_and_is_not_the_clients_fault(on_gpu, text, status):
    worker = ready(on_gpu(failing_with(text)))
    bad, good = worker.batch(request := ask(tensor([5])), ask(tensor([1])))
    assert (bad.status, data(good)) == (status, [[20]])
    assert text in worker.stderr().partition(f"failed for request {request.request_id}")[2]


def test_the_worker_exits_after_an_error_that_cuda_keeps(on_gpu):
    text = "CUDA error cudaErrorIllegalAddress:an illegal memory access was encountered"
    worker = ready(on_gpu(failing_with("long name " * 200 + text)))
    worker.send(ask(tensor([5])))
    assert worker.process.wait(60) == 1
    assert worker.socket.recv(1) == b""
    assert text in worker.stderr().partition("CUDA is no longer usable: ")[2]


@pytest.mark.parametrize(
    ("has_gpu", "share", "stops"), [(True, 0.002, False), (True, 0.05, True), (False, 0.002, True)]
)
def test_only_a_gpu_may_round_as_tf32_does(start, on_gpu, has_gpu, share, stops):  # noqa: F811
    worker = ready((on_gpu if has_gpu else start)(DRIFTING.format(share=share)))
    worker.batch(ask(tensor([1], "FP32")), ask(tensor([2], "FP32")))
    assert ("one at a time" in worker.stderr()) == stops
