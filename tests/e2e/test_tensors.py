"""The binary tensor extension over HTTP, with and without an envelope."""

import re
import struct

import pytest

from support.oip import LENGTH, binary_request, binary_response, strings, tensor
from support.site import ROOT

BINARY = {"binary_data_output": True}
ECHO = "def handle(data, context): return data and [{'outputs': x['body']['inputs']} for x in data]"
LISTS = """
from flambeau.envelopes import Tensor

def handle(data, context):
    assert not data or type(data[0]["data"]) is type(data[0]["data"][0]) is list
    return data and [{"x": Tensor(x["datatype"], x["shape"], x["data"])} for x in data]
"""
ARRAYS = """
import numpy as np

class NoLists(np.ndarray):
    tolist = __iter__ = None

def handle(data, context):
    output = {"name": "x", "datatype": "INT16", "shape": [-1], "data": np.arange(3).view(NoLists)}
    return data and [{"outputs": [output]}]
"""
WRAP = """
from ts.torch_handler.request_envelope.kservev2 import KServev2Envelope
handle = KServev2Envelope(handle).handle
"""


@pytest.fixture(scope="module")
def server(module_site):
    section = (ROOT / "docs/envelopes.md").read_text().partition("\n## KServe v2\n")[2]
    example = re.search(r"```python\n(.*?)```", section, re.S)[1]
    module_site.add_model("echo", ECHO)
    module_site.add_model("arrays", ARRAYS)
    for name, start in [("lists", ""), ("bare", "import sys; sys.modules['numpy'] = None")]:
        module_site.add_model(name, start + LISTS, config={"serviceEnvelope": "kservev2"})
    module_site.add_model(
        "sum", example + WRAP, config={"batchSize": 3, "maxBatchDelay": 3_600_000}
    )
    return module_site.torchserve("--models", "all")


def infer(server, model, body, headers):
    return server.inference.begin("POST", f"/v2/models/{model}/infer", body, headers)


def test_tensors_come_back_bit_for_bit(server):
    inputs = [
        tensor(struct.pack("<2Q", 2**64 - 1, 0), "UINT64", [1, 2], "big"),
        tensor(bytes.fromhex("0100ff7b0080"), "FP16", [3], "half"),
        tensor(bytes.fromhex("01007f7f"), "BF16", [2], "brain"),
        tensor(strings(b"\0text", b"\xff\xfe", b""), "BYTES", [3], "bytes"),
        tensor(b"", "FP32", [0, 10**12], "empty"),
        tensor(bytes(range(256)) * 2048, "UINT8", [2048, 256], "large"),
    ]
    reply = infer(server, "echo", *binary_request(*inputs, id="é", parameters=BINARY)).result()
    assert binary_response(reply) == {"id": "é", "model_name": "echo", "outputs": inputs}


@pytest.mark.parametrize("model", ["lists", "bare"])
@pytest.mark.parametrize(
    ("datatype", "size"), [("BOOL", 1), ("BF16", 2), ("FP16", 2), ("INT64", 8)]
)
def test_large_tensors_become_lists_with_or_without_numpy(server, model, datatype, size):
    x = tensor(b"\1\0\0\1" * 512 * size, datatype, [2, 1024])
    reply = infer(server, model, *binary_request(x, parameters=BINARY)).result()
    assert binary_response(reply)["outputs"] == [x]


def test_an_array_in_a_response_is_packed_without_a_list(server):
    reply = infer(server, "arrays", *binary_request(tensor([1]), parameters=BINARY)).result()
    assert binary_response(reply)["outputs"] == [tensor(struct.pack("<3h", 0, 1, 2), "INT16", [3])]


def test_outputs_are_json_unless_asked_otherwise(server):
    reply = infer(server, "echo", *binary_request(tensor(b"\1\0", "BOOL"))).result()
    assert reply.ok() == {"outputs": [tensor([True, False], "BOOL")]}
    assert reply.headers[LENGTH] is None


@pytest.mark.parametrize("length", ["-1", "ten", "99999", "3"])
def test_a_wrong_length_is_a_400(server, length):
    body, headers = binary_request(tensor(b"\1", "UINT8"))
    assert infer(server, "echo", body, {**headers, LENGTH: length}).result().error()[0] == 400


def test_the_manuals_handler_answers_a_mixed_batch(server):
    b = tensor([10, 20], name="b")
    requests = [
        binary_request(tensor(b"\1\2", "INT8", name="a"), b, parameters=BINARY),
        binary_request(tensor(b"\1", "INT16", name="a"), b),
        binary_request(tensor(b"\3\4", "INT8", name="a"), b, outputs=[{"name": "sum"}]),
    ]
    binary, bad, plain = (x.result() for x in [infer(server, "sum", *x) for x in requests])
    assert binary_response(binary)["outputs"] == [
        tensor(struct.pack("<2i", 11, 22), "INT32", [2], "sum"),
        tensor(b"\2", "UINT8", [], "size"),
    ]
    assert bad.status == 400
    assert "input 'a'" in bad.error()[2]
    assert plain.ok()["id"] == plain.headers["x-request-id"]
    assert plain.ok()["outputs"] == [tensor([13, 24], "INT32", name="sum")]
