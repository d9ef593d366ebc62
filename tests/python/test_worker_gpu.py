"""What loaders do with a worker's GPU. No GPU is used: parts of the libraries are replaced."""

import contextlib
import threading
from types import SimpleNamespace

import onnxruntime
import pytest
import torch

from flambeau.handlers import tensor_model
from flambeau.handlers.device_images import DeviceImages
from flambeau.loading import worker_gpu
from ts.torch_handler.base_handler import setup_ort_session

CUDA = "CUDAExecutionProvider"


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(worker_gpu, "_state", worker_gpu._State())


@pytest.mark.parametrize(("capability", "expected"), [((8, 0), ["high"]), ((7, 5), [])])
def test_a_handler_that_the_template_imported_is_set_up_in_the_worker(
    monkeypatch, capability, expected
):
    chosen = []
    monkeypatch.setattr(torch, "set_float32_matmul_precision", chosen.append)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", {1: capability}.__getitem__)
    worker_gpu.request_set_up()
    assert chosen == []
    worker_gpu.assign_gpu(1)
    assert chosen == expected


@pytest.mark.parametrize(
    ("built", "used", "problem"),
    [([CUDA], [CUDA], ""), ([CUDA], [], "cannot use CUDA"), ([], [], "install onnxruntime-gpu")],
)
def test_onnx_gets_the_workers_gpu_or_says_why_not(monkeypatch, built, used, problem):
    calls = []

    def session(*_, providers):
        calls.append(providers[0])
        return SimpleNamespace(get_providers=lambda: used)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: built)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("libraries"))
    worker_gpu.assign_gpu(3)
    setup_ort_session("m.onnx", "cuda", 3)
    assert calls == ["libraries", (CUDA, {"device_id": 3})]
    assert problem in worker_gpu.gpu_problem() if problem else worker_gpu.gpu_problem() is None


def test_the_decoding_thread_chooses_its_gpu_before_it_uses_cuda(monkeypatch):
    current, seen = threading.local(), []
    monkeypatch.setattr(torch.cuda, "set_device", lambda gpu: setattr(current, "gpu", gpu.index))
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: SimpleNamespace(synchronize=lambda: None))

    def stream(_):
        seen.append(getattr(current, "gpu", 0))
        return contextlib.nullcontext()

    monkeypatch.setattr(torch.cuda, "stream", stream)
    image = SimpleNamespace(to=lambda _: None)
    list(DeviceImages(torch.device("cuda:2")).slices({0: image}, None))
    assert seen == [2]


def test_a_lasting_error_fails_a_torch_programs_whole_batch(monkeypatch):
    error = RuntimeError("CUDA error: device-side assert triggered")
    monkeypatch.setattr(tensor_model, "lasting_cuda_error", lambda: error)
    handler = SimpleNamespace(
        _joiner=SimpleNamespace(run=lambda _: {0: error}), _tensor=lambda _, array: array
    )
    context = SimpleNamespace(request_processor=[SimpleNamespace(failure=None)])
    with pytest.raises(RuntimeError, match="device-side"):
        tensor_model.TensorModel.handle(handler, [{"x": 1}], context)
