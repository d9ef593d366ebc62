"""The server alone reads a manifest, so whatever it accepts also works in every kind of worker."""

import json

import pytest

from support import onnx_models
from support.oip import JSON, tensor

HANDLER = """
def handle(data, context):
    return data and [[context.manifest, context.model_yaml_config]]
"""
MODEL = {"modelName": "m", "handler": "handler.py", "configFile": "c.yaml", "description": "café"}
MANIFEST = {"model": MODEL, "own": [0.1, 7, None, {"deep": True}]}
TEXT = json.dumps(MANIFEST, indent=2, ensure_ascii=False)


def loosened(text):
    return "// Edited by hand\n" + text.removesuffix("}") + ", /* the end */ }"


SAVED = {
    "comments and a last comma": loosened(TEXT).encode(),
    "single quotes": TEXT.replace('"', "'").encode(),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "Latin-1": TEXT.encode("latin-1"),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("forks", [True, False])
def test_a_handler_gets_the_manifest_however_it_was_saved(site, form, forks):
    config = {"forkWorkers": forks}
    files = {"MAR-INF/MANIFEST.json": SAVED[form], "c.yaml": json.dumps(config)}
    site.add_model("m", HANDLER, files=files)
    server = site.torchserve("--models", "m=m.mar")
    assert server.predict("m", b"-").ok() == [MANIFEST, config]


def test_a_manifest_larger_than_a_templates_packet(site):
    manifest = {"model": {"modelName": "m", "handler": "handler.py"}, "notes": "x" * 900_000}
    site.add_model("m", HANDLER, files={"MAR-INF/MANIFEST.json": json.dumps(manifest)})
    assert site.torchserve("--models", "m=m.mar").predict("m", b"-").ok() == [manifest, {}]


def test_check_agrees_with_the_server(site):
    files = {"MAR-INF/MANIFEST.json": loosened(TEXT), "c.yaml": "{}"}
    archive = site.add_model("m", HANDLER, files=files)
    result = site.run("flambeau", "check", archive, "--input", archive)
    assert result.returncode == 0, result.stdout
    assert '"modelName": "m"' in result.stdout


@onnx_models.needs_worker
def test_the_native_worker_finds_its_model(site):
    model = {"modelName": "m", "handler": "flambeau.onnx", "serializedFile": "model.onnx"}
    graph = onnx_models.model("(float[N] x) => (float[N] y) { y = Add(x, x) }")
    manifest = loosened(json.dumps({"model": model}))
    site.add_model("m", "", files={"model.onnx": graph, "MAR-INF/MANIFEST.json": manifest})
    server = site.torchserve("--models", "m=m.mar")
    body = json.dumps({"inputs": [tensor([3], "FP32")]}).encode()
    assert server.predict("m", body, JSON).ok()["outputs"][0]["data"] == [6]
