"""Triton's parameters name, start and end the sequences of a model with sequence batching."""

import json
import subprocess

import pytest

from support import ROOT, wait_until
from support.oip import JSON, tensor
from support.site import HOST

CLIENTS_PYTHON = ROOT / "build/clients/bin/python"
# Answers with the numbers of the sequence so far. A negative number waits for the file "go".
HANDLER = """
import pathlib, time
import numpy as np

seen = {}

def handle(data, context):
    if data is None:
        return None
    id, number = context.get_sequence_id(0), data[0]["x"].item()
    folder = pathlib.Path(context.model_yaml_config["handler"]["folder"])
    while number < 0 and not (folder / "go").exists():
        (folder / "waiting").touch()
        time.sleep(0.01)
    if context.get_request_header(0, context.header_key_sequence_start):
        seen[id] = []
    seen[id].append(number)
    is_last = context.get_request_header(0, context.header_key_sequence_end)
    return [{"y": np.array(seen.pop(id) if is_last else seen[id])}]
"""


def start(site, tmp_path, sequences_max):
    config = {
        "serviceEnvelope": "tensors",
        "sequenceBatching": True,
        "sequenceMaxIdleMSec": 3_600_000,
        "maxNumSequence": sequences_max,
        "handler": {"folder": str(tmp_path)},
    }
    site.add_model("model", HANDLER, config=config)
    return site.torchserve("--models", "all")


def begin(server, number, headers=None, **parameters):
    body = json.dumps({"inputs": [tensor([number])], "parameters": parameters}).encode()
    path = "/v2/models/model/infer"
    return server.inference.begin("POST", path, b" " + body, {**JSON, **(headers or {})})


def numbers(pending):
    return pending.result().ok()["outputs"][0]["data"]


@pytest.mark.skipif(not CLIENTS_PYTHON.exists(), reason="needs build/clients")
@pytest.mark.parametrize(("protocol", "port"), [("http", "inference"), ("grpc", "grpc_inference")])
def test_tritonclients_sequences_stay_apart_and_end(site, tmp_path, protocol, port):
    server = start(site, tmp_path, 2)
    requests = [
        (1, {"sequence_id": 7, "sequence_start": True}),
        (10, {"sequence_id": "é", "sequence_start": True}),
        (2, {"sequence_id": 7, "priority": 1, "timeout": 60_000_000}),
        (100, {"sequence_id": 8, "sequence_start": True}),
        (3, {"sequence_id": 7, "sequence_end": True}),
        (100, {"sequence_id": 8, "sequence_start": True}),
        (20, {"sequence_id": "é"}),
    ]
    script = ROOT / "tests/clients/sequences_session.py"
    address = f"{HOST}:{getattr(server.ports, port)}"
    command = [CLIENTS_PYTHON, script, protocol, address, json.dumps(requests)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env={})
    assert result.returncode == 0, result.stderr
    answers = json.loads(result.stdout)
    assert "too many sequences are open" in answers.pop(3)  # Two sequences are open.
    assert answers == [[1], [10], [1, 2], [1, 2, 3], [100], [10, 20]]


def test_an_id_may_start_again_before_its_last_request_is_answered(site, tmp_path):
    server = start(site, tmp_path, 1)
    assert numbers(begin(server, 1, sequence_id=7, sequence_start=True)) == [1]
    last = begin(server, -1, sequence_id=7, sequence_end=True)
    wait_until((tmp_path / "waiting").exists, "the last request to run")
    first = begin(server, 5, sequence_id=7, sequence_start=True)
    server.wait_for_queue("model", 1)
    (tmp_path / "go").touch()
    assert (numbers(last), numbers(first)) == ([1, -1], [5])
    assert begin(server, 1, sequence_id=8, sequence_start=True).result().status == 503


def test_the_header_comes_first_and_a_bad_parameter_is_refused_by_name(site, tmp_path):
    server = start(site, tmp_path, 1)
    assert numbers(begin(server, 1, sequence_id=7, sequence_start=True)) == [1]
    assert numbers(begin(server, 2, {"ts_request_sequence_id": "7"}, sequence_id=8)) == [1, 2]
    for name, value in [
        *(("sequence_id", value) for value in (-1, 1.5, True, [7], "a\0b", "\ud800")),
        ("sequence_start", 1),
        ("sequence_end", "true"),
    ]:
        status, _, message = begin(server, 3, **{"sequence_id": 7, name: value}).result().error()
        assert (status, name in message) == (400, True)
    assert numbers(begin(server, 3, sequence_id="7")) == [1, 2, 3]
