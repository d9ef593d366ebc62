"""What `BaseHandler` loads, how it speeds a model up, and the profiler switch."""

import copy
import importlib.machinery
import json
import logging
import sys
import tempfile
import types

import pytest
import torch

from flambeau.loading.compiling import compile_options
from support import onnx_models, tiny
from ts.torch_handler.base_handler import BaseHandler
from ts.torch_handler.unit_tests.test_utils.mock_context import MockContext
from ts.utils.util import check_valid_pt2_backend

pytestmark = pytest.mark.filterwarnings("ignore")  # torch deprecates what archives hold.

IMAGES = torch.arange(6.0).reshape(2, 3, 1, 1)
SCORES = [[0, 1, 2], [3, 4, 5]]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a file in `tmp_path`, or else an eager model, and checks that it answers."""
    (tmp_path / "colours.py").write_text(tiny.CLASSIFIER)
    monkeypatch.syspath_prepend(tmp_path)

    def load(name=None, config=None):
        model_file = None if name else "colours.py"
        context = MockContext(name, str(tmp_path), model_file, model_name="colours")
        context.model_yaml_config = config or {}
        handler = BaseHandler()
        handler.initialize(context)
        assert handler.handle(IMAGES.tolist(), context) == SCORES
        return handler

    return load


def exported():
    batch = {0: torch.export.Dim("batch")}
    return torch.export.export(tiny.build(tiny.CLASSIFIER), (IMAGES,), dynamic_shapes=[batch])


def test_onnx_runs_on_the_worker_s_share_of_cores(load, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "m.onnx").write_bytes(tiny.as_onnx(tiny.build(tiny.CLASSIFIER), IMAGES[:1]))
    session = load("m.onnx").model
    assert session.run(None, {"images": IMAGES.numpy()})[0].tolist() == SCORES
    assert session.get_session_options().intra_op_num_threads == 1


@pytest.mark.parametrize("labels", [[10, -1, 2], ["é", "Zed", "b"]])
def test_an_onnx_zipmap_is_a_tensor_of_rows_by_sorted_classes(tmp_path, labels):
    (tmp_path / "m.onnx").write_bytes(onnx_models.zipmap_classifier(labels))
    handler = BaseHandler()
    handler.initialize(MockContext("m.onnx", str(tmp_path), None))
    outputs = handler.inference(torch.tensor([[6.0, 5, 4], [7, 9, 8]]))
    assert outputs["output_label"].tolist() == labels[:2]
    expected = torch.tensor([[5.0, 4, 6], [9, 8, 7]])
    torch.testing.assert_close(outputs["output_probability"], expected)


def test_an_exported_program(load, tmp_path):
    torch.export.save(exported(), tmp_path / "m.pt2")
    handler = load("m.pt2")
    assert handler.inference(IMAGES.repeat(3, 1, 1, 1)).tolist() == SCORES * 3


@pytest.mark.slow
def test_programs_compiled_ahead_of_time(load, tmp_path):
    torch._inductor.aoti_compile_and_package(exported(), package_path=str(tmp_path / "m.pt2"))
    load("m.pt2")
    options = {"aot_inductor.output_path": str(tmp_path / "m.so")}
    torch._export.aot_compile(tiny.build(tiny.CLASSIFIER), (IMAGES,), options=options)
    load("m.so", {"pt2": {"export": {"aot_compile": True}}})


@pytest.mark.parametrize(
    ("pt2", "options"),
    [
        ({"compile": {"enable": True, "mode": "max-autotune"}}, {"mode": "max-autotune"}),
        ({"compile": {"enable": False, "backend": "eager"}}, None),
        ({"compile": {"backend": "eager"}}, {"backend": "eager"}),
        ({"compile": None}, {}),
        ({"export": {"aot_compile": True}}, None),
        ("inductor", {"backend": "inductor"}),
        ({"backend": "eager", "dynamic": True}, {"backend": "eager", "dynamic": True}),
    ],
)
def test_the_forms_of_pt2(pt2, options):
    config = {"pt2": copy.deepcopy(pt2)}
    assert compile_options(config) == options
    assert config == {"pt2": pt2}


def test_compiling_and_an_unknown_backend(load, caplog):
    caplog.set_level(logging.INFO)
    assert hasattr(load(config={"pt2": "eager"}).model, "_orig_mod")
    assert "Compiled model with backend eager" in caplog.text
    assert not hasattr(load(config={"pt2": "magic"}).model, "_orig_mod")
    assert "The model runs uncompiled" in caplog.text
    names = ("ipex", "cudagraphs", "magic")
    assert list(map(check_valid_pt2_backend, names)) == [True, True, False]


def test_ipex_optimises_only_when_enabled(load, monkeypatch, caplog):
    monkeypatch.setenv("TS_IPEX_ENABLE", "true")
    load()
    assert "intel_extension_for_pytorch is not installed" in caplog.text

    ipex = types.ModuleType("intel_extension_for_pytorch")
    ipex.__spec__ = importlib.machinery.ModuleSpec(ipex.__name__, None)
    ipex.optimize = torch.nn.Sequential
    monkeypatch.setitem(sys.modules, ipex.__name__, ipex)
    assert isinstance(load().model, torch.nn.Sequential)
    monkeypatch.setenv("TS_IPEX_ENABLE", "false")
    assert not isinstance(load().model, torch.nn.Sequential)


def test_the_profiler_switch(load, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for value in ("false", "true"):
        monkeypatch.setenv("ENABLE_TORCH_PROFILER", value)
        load()
    (trace,) = (tmp_path / "pytorch_profiler/colours").iterdir()
    names = {event.get("name") for event in json.loads(trace.read_text())["traceEvents"]}
    assert names >= {"preprocess", "inference", "postprocess"}
    assert "Self CPU time total" in caplog.text
