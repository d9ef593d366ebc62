"""Triton's parameters are honoured or refused by name, whichever kind of worker has the model."""

import json
import subprocess

import pytest

from support import ROOT, onnx_models
from support.oip import JSON, tensor
from support.site import HOST

CLIENTS_PYTHON = ROOT / "build/clients/bin/python"
HANDLERS = {
    "tensors": "def handle(data, context): return data and [{'y': row['x']} for row in data]",
    "kservev2": """
from flambeau.envelopes import Tensor
def handle(data, context):
    return data and [{'y': Tensor(x['datatype'], x['shape'], x['data'])} for x in data]
""",
    "none": """
def handle(data, context):
    return data and [{'outputs': [{**x['body']['inputs'][0], 'name': 'y'}]} for x in data]
""",
}

pytestmark = onnx_models.needs_worker


@pytest.fixture(scope="module")
def server(module_site):
    for envelope, handler in HANDLERS.items():
        module_site.add_model(envelope, handler, config={"serviceEnvelope": envelope})
    for name, kind in [("native", "float[N,3]"), ("integers", "int8[N]"), ("text", "string[N]")]:
        model = {"modelName": name, "modelVersion": "1.0", "handler": "flambeau.onnx"}
        manifest = {"runtime": "python", "model": {**model, "serializedFile": "model.onnx"}}
        graph = onnx_models.model(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")
        files = {"model.onnx": graph, "MAR-INF/MANIFEST.json": json.dumps(manifest)}
        module_site.add_model(name, "", files=files)
    return module_site.torchserve("--models", "all", properties={"default_workers_per_model": 1})


@pytest.mark.skipif(not CLIENTS_PYTHON.exists(), reason="needs build/clients")
@pytest.mark.parametrize(("protocol", "port"), [("http", "inference"), ("grpc", "grpc_inference")])
def test_tritonclient_gets_classes_and_is_refused_shared_memory(server, protocol, port):
    script = ROOT / "tests/clients/parameters_session.py"
    address = f"{HOST}:{getattr(server.ports, port)}"
    command = [CLIENTS_PYTHON, script, protocol, address, *HANDLERS, "native"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env={})
    assert result.returncode == 0, result.stderr
    for model, seen in json.loads(result.stdout).items():
        assert seen["two"] == [["3.000000:1", "0.250000:0"], ["2.000000:0", "2.000000:2"]], model
        assert [row[2:] for row in seen["all"]] == [["-1.000000:2"], ["nan:1"]], model
        # With no binary data left, this is plain JSON, which only the handler reads.
        if (model, protocol) != ("none", "http"):
            assert "input 'x': the parameter shared_memory_region" in seen["shared input"], model
        assert "output 'y': the parameter shared_memory_region" in seen["shared output"], model


def classify(server, model, x, count):
    request = {"inputs": [x], "outputs": [{"name": "y", "parameters": {"classification": count}}]}
    return server.inference.post(f"/v2/models/{model}/infer", json.dumps(request).encode(), JSON)


@pytest.mark.parametrize("model", ["tensors", "kservev2", "integers"])
def test_a_tensor_with_one_axis_is_one_row(server, model):
    x = tensor([-128, 7, -3], "INT8")
    assert classify(server, model, x, 2).ok()["outputs"] == [
        tensor(["7:1", "-3:2"], "BYTES", name="y")
    ]
    status, _, message = classify(server, model, x, "two").error()
    assert (status, "classification" in message) == (400, True)


@pytest.mark.parametrize("model", ["tensors", "kservev2", "text"])
def test_text_has_no_classes(server, model):
    status, _, message = classify(server, model, tensor(["a", "b"], "BYTES"), 1).error()
    assert (status, "classification needs numbers" in message) == (400, True)
