"""The server and the Python worker have the same limit on a tensor's dimensions."""

import json

import pytest

from support.oip import JSON, binary_request, binary_response, tensor
from support.rpc import Channel, failure, oip

RANK_MAX = 64
PATH = "/v2/models/echo/infer"
ECHO = """
from flambeau.envelopes import Tensor

def handle(data, context):
    return data and [{x["name"]: Tensor(x["datatype"], x["shape"], x["data"]) for x in data}]
"""


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("echo", ECHO)
    return module_site.torchserve("--models", "all", properties={"service_envelope": "kservev2"})


def shape(rank):
    return [1] * (rank - 1) + [2]


def assert_refused(reply):
    status, _, message = reply.error()
    assert status == 400
    assert "input 'x'" in message
    assert f"more than {RANK_MAX}" in message


@pytest.mark.parametrize("nested", [False, True])
def test_json(server, nested):
    def infer(rank):
        data = json.loads("[" * rank + "1, 2" + "]" * rank) if nested else [1, 2]
        body = json.dumps({"inputs": [tensor(data, "UINT8", shape(rank))]}).encode()
        return server.inference.begin("POST", PATH, body, JSON).result()

    assert infer(RANK_MAX).ok()["outputs"] == [tensor([1, 2], "UINT8", shape(RANK_MAX))]
    assert_refused(infer(RANK_MAX + 1))


def test_binary(server):
    def infer(rank):
        sent = tensor(b"\1\2", "UINT8", shape(rank))
        request = binary_request(sent, parameters={"binary_data_output": True})
        return server.inference.begin("POST", PATH, *request).result()

    assert binary_response(infer(RANK_MAX))["outputs"] == [
        tensor(b"\1\2", "UINT8", shape(RANK_MAX))
    ]
    assert_refused(infer(RANK_MAX + 1))


def test_grpc(server):
    def infer(rank):
        inputs = [{"name": "x", "datatype": "UINT8", "shape": shape(rank)}]
        return channel.oip.ModelInfer(
            oip.ModelInferRequest(model_name="echo", inputs=inputs, raw_input_contents=[b"\1\2"])
        )

    with Channel(server.ports.grpc_inference) as channel:
        reply = infer(RANK_MAX)
        assert (reply.outputs[0].shape, reply.raw_output_contents) == (shape(RANK_MAX), [b"\1\2"])
        code, message, _ = failure(infer, RANK_MAX + 1)
    assert code == "INVALID_ARGUMENT"
    assert f"more than {RANK_MAX} dimensions" in message
