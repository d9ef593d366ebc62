"""The envelope `tensors`, whose handler takes and returns NumPy arrays."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import yaml

from support import ROOT
from support.oip import JSON, LENGTH, binary_request, binary_response, strings, tensor
from support.rpc import Channel, failure, oip

BINARY = {"binary_data_output": True}
ECHO = "def handle(data, context): return data"
INSPECT = """
import numpy as np

kept = []

def handle(data, context):
    if data is None:
        return None
    kept.extend(data)
    return [
        {
            "facts": np.array([row["x"].flags[x] for x in ("ALIGNED", "WRITEABLE", "OWNDATA")]),
            "first": kept[0]["x"],
            "scale": np.array(context.request_parameters[i].get("scale", 0)),
        }
        for i, row in enumerate(data)
    ]
"""
DOUBLE = """
def handle(data, context):
    if data is None:
        return None
    for i in range(len(data)):
        context.set_response_header(i, "x-row", str(i))
        context.set_response_content_type(i, "text/plain")
    return [{"y": row["x"] * 2 if row["x"][0, 0] else row["x"][0]} for row in data]
"""
RESULTS = """
import numpy as np
from flambeau.envelopes import Tensor

def handle(data, context):
    return data and [eval(row["x"].item(), {**globals(), "context": context}) for row in data]
"""
REUSING = """
import asyncio
import numpy as np

out = np.zeros(100_000, np.int64)
arrived = []

async def handle(data, context):
    arrived.append(asyncio.get_running_loop().create_future())
    if len(arrived) == 3:
        for future in arrived:
            future.set_result(None)
    await arrived[-1]
    out[:] = data[0]["x"]
    return [{"y": out}]
"""
DECLARED = {
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}],
    "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}],
}
ENVELOPE = {"service_envelope": "tensors"}


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("echo", ECHO)
    module_site.add_model("inspect", INSPECT)
    section = (ROOT / "docs/envelopes.md").read_text().split("\n## ")[1]
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
    module_site.add_model("manual", blocks["python"], config=yaml.safe_load(blocks["yaml"]))
    module_site.add_model("results", RESULTS)
    module_site.add_model("declared", DOUBLE, config={"tensors": DECLARED})
    batched = {"tensors": DECLARED, "batchSize": 3, "maxBatchDelay": 3_600_000}
    module_site.add_model("batched", DOUBLE, config=batched)
    module_site.add_model("reusing", REUSING, config={"asyncCommunication": True})
    return module_site.torchserve("--models", "all", properties=ENVELOPE)


def begin(server, model, *inputs, **members):
    body, headers = binary_request(*inputs, **members)
    return server.inference.begin("POST", f"/v2/models/{model}/infer", body, headers)


def infer(server, model, *inputs, **members):
    return begin(server, model, *inputs, **members).result()


def floats(*values, shape=None, name="x"):
    return tensor(struct.pack(f"<{len(values)}f", *values), "FP32", shape or [1, len(values)], name)


def test_tensors_come_back_bit_for_bit(server):
    numbers = [
        tensor(b"\1\0\1", "BOOL", [3], "flags"),
        tensor(struct.pack("<2Q", 2**64 - 1, 0), "UINT64", [1, 2], "unaligned"),
        tensor(bytes.fromhex("0100ff7b0080"), "FP16", [3], "half"),
        tensor(b"", "FP32", [0, 10**12], "empty"),
        tensor(b"\7", "INT8", [], "scalar"),
        tensor(bytes(range(256)) * 2048, "UINT8", [2048, 256], "large"),
    ]
    texts = [tensor(strings(b"\0text\0", b"\xff\xfe", b""), "BYTES", [1, 3], "bytes")]
    for inputs in (numbers, numbers, texts, texts):  # The second of each finds its JSON cached.
        reply = infer(server, "echo", *inputs, id="é", parameters=BINARY)
        head = {"id": "é", "model_name": "echo", "model_version": "1.0"}
        assert binary_response(reply) == {**head, "outputs": inputs}


def test_a_change_to_one_requests_parameters_does_not_reach_the_next(server):
    code = tensor(["{'y': context.request_parameters[0]['stop'].pop()}"], "BYTES")
    for _ in range(2):
        [output] = infer(server, "results", code, parameters={"stop": [1, 2]}).ok()["outputs"]
        assert output["data"] == [2]


def test_the_manuals_handler_over_grpc(server):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 3]}
    raw = {"inputs": [x], "raw_input_contents": [struct.pack("<3f", 1, 2, 3)]}
    typed = {"inputs": [{**x, "contents": {"fp32_contents": [1, 2, 3]}}]}
    with Channel(server.ports.grpc_inference) as channel:
        for name in "ab":
            answer = channel.oip.ModelInfer(
                oip.ModelInferRequest(model_name="manual", id=name, **raw)
            )
            assert (answer.id, answer.raw_output_contents) == (name, [struct.pack("<3f", 2, 4, 6)])
        call = oip.ModelInferRequest(model_name="manual", **typed)
        assert channel.oip.ModelInfer(call).outputs[0].contents.fp32_contents == [2, 4, 6]
        call.inputs[0].name = "z"
        assert failure(channel.oip.ModelInfer, call)[0] == "INVALID_ARGUMENT"


def test_describing_bypasses_the_envelope(server):
    assert server.management.get("/models/echo?customized=true").status == 200


def test_json_requests_get_json(server):
    inputs = [
        tensor([1.5, 2, 3, 4], "FP16", [2, 2], "half"),
        tensor([2**64 - 1], "UINT64", name="big"),
        tensor(["é", ""], "BYTES", name="text"),
    ]
    body = json.dumps({"inputs": inputs}).encode()
    reply = server.inference.post("/v2/models/echo/infer", body, JSON)
    assert reply.ok()["outputs"] == inputs
    assert reply.ok()["id"] == reply.headers["x-request-id"]
    assert (reply.headers["content-type"], reply.headers[LENGTH]) == ("application/json", None)


def test_bf16_arrives_as_float32(server):
    reply = infer(server, "echo", tensor(bytes.fromhex("c03f00c0"), "BF16", [2]))
    assert reply.ok()["outputs"] == [tensor([1.5, -2.0], "FP32")]


def test_each_request_gets_its_own_id_from_a_cached_plan(server):
    rest = b'"inputs":[{"name":"x","datatype":"INT8","shape":[1],"data":[1]}]}'
    for start, expected in [
        (b'{"id":"a",', "a"),
        (b'{"id":"b",', "b"),
        (b'{"model_name":"echo","id":"c",', "c"),
        (b"{", None),
        (b'{"id":"d","id":"d",', "d"),
        (b'{"id":"e","id":"d",', "d"),
    ]:
        body = start + rest
        reply = server.inference.post("/v2/models/echo/infer", body, {LENGTH: str(len(body))})
        assert reply.ok()["id"] == (expected or reply.headers["x-request-id"])


def test_arrays_are_aligned_writable_views_that_a_handler_may_keep(server):
    sent = [tensor(bytes([n]) * 800_000, "FP64", [100_000]) for n in range(1, 4)]
    for n, x in enumerate(sent):
        reply = infer(server, "inspect", x, id="x" * n, parameters={**BINARY, "scale": n})
        facts, first, scale = binary_response(reply)["outputs"]
        assert facts["data"] == b"\1\1\0"
        assert first["data"] == sent[0]["data"]
        assert scale["data"] == struct.pack("<q", n)


def test_outputs_can_be_chosen(server):
    inputs = [tensor(b"\1", "INT8", name=name) for name in "abc"]
    asked = [{"name": "c", "parameters": {"binary_data": True}}, {"name": "a"}]
    reply = infer(server, "echo", *inputs, outputs=asked)
    assert binary_response(reply)["outputs"] == [inputs[2], tensor([1], "INT8", name="a")]
    assert infer(server, "echo", *inputs, outputs=[{"name": "d"}]).error()[0] == 400


@pytest.mark.parametrize(
    ("inputs", "members", "message"),
    [
        ([floats(1, 2, 3)], {}, "input 'x': its shape is [1, 3], but the model's is [-1, 2]"),
        ([tensor([1, 2], "INT8", [1, 2])], {}, "input 'x': its datatype is INT8"),
        ([floats(1, 2, shape=[2, 2])], {}, "input 'x': it has 2 elements"),
        ([floats(1, 2), floats(1, 2)], {}, "input 'x': it is given twice"),
        ([floats(1, 2, name="z")], {}, "there is no input 'z'; the model has 'x'"),
        ([], {}, "input 'x' is missing"),
        ([floats(1, 2)], {"outputs": [{"name": "z"}]}, "there is no output 'z'"),
    ],
)
def test_a_request_must_match_the_declared_tensors(server, inputs, members, message):
    status, _, text = infer(server, "declared", *inputs, **members).error()
    assert status == 400
    assert message in text


@pytest.mark.parametrize(
    "bad",
    [
        tensor(b"\2", "BOOL"),
        tensor(b"\5\0\0\0a", "BYTES", [1]),
        tensor(["\ud800"], "BYTES"),
        tensor(b"", "INT8", [0, 2**62, 2**62]),
        tensor(b"\0", "FP32", [1]),
    ],
)
def test_bad_data_names_its_tensor(server, bad):
    status, _, text = infer(server, "echo", bad).error()
    assert (status, "input 'x'" in text) == (400, True)


@pytest.mark.parametrize("length", ["-1", "ten", "99999", "3", ""])
def test_a_wrong_length_is_a_400(server, length):
    body, _ = binary_request(floats(1))
    assert server.inference.post("/v2/models/echo/infer", body, {LENGTH: length}).status == 400


def test_a_cached_plan_still_checks_the_size_of_the_body(server):
    body, headers = binary_request(floats(1, 2))
    for sent, status in [(body, 200), (body[:-4], 400), (body + b"\0", 400), (body, 200)]:
        assert server.inference.post("/v2/models/echo/infer", sent, headers).status == status


def test_a_bad_request_and_a_bad_result_fail_alone(server):
    requests = [floats(1, 2, 3), floats(0, 0), floats(3, 4)]
    futures = [begin(server, "batched", x, parameters=BINARY) for x in requests]
    bad, unlucky, good = (future.result() for future in futures)
    assert bad.status == 400
    assert unlucky.status == 500
    assert "output 'y': its shape is [2]" in unlucky.error()[2]
    assert binary_response(good)["outputs"] == [floats(6, 8, name="y")]
    assert good.headers["x-row"] in ("0", "1")


@pytest.mark.parametrize(
    ("code", "datatype", "expected"),
    [
        (
            "np.arange(20000, dtype='u2').reshape(2, -1).T",
            "UINT16",
            np.arange(20000, dtype="u2").reshape(2, -1).T,
        ),
        ("np.arange(20000, dtype='u2')[::-1]", "UINT16", np.arange(20000, dtype="u2")[::-1]),
        ("np.array([1, 2], '>i4')", "INT32", np.array([1, 2], "<i4")),
        ("np.float32(2)", "FP32", np.array(2, "<f4")),
        ("[[1, 2]]", "INT64", np.array([[1, 2]])),
        (
            "Tensor('BF16', [2], np.array([1.5, 1.00390625]))",
            "BF16",
            np.array([0x3FC0, 0x3F80], "<u2"),
        ),
    ],
)
def test_results_of_any_layout_are_sent_in_row_major_order(server, code, datatype, expected):
    for _ in range(2):
        reply = infer(server, "results", tensor([f"{{'x': {code}}}"], "BYTES"), parameters=BINARY)
        wanted = tensor(expected.tobytes(), datatype, list(expected.shape))
        assert binary_response(reply)["outputs"] == [wanted]


@pytest.mark.parametrize(
    "code", ["np.zeros(2)", "{1: np.zeros(2)}", "{'x': np.zeros(2, complex)}", "{'x': [[1], []]}"]
)
def test_an_invalid_result_is_a_500(server, code):
    assert infer(server, "results", tensor([code], "BYTES")).error()[0] == 500


def test_a_handler_may_answer_with_an_error_of_its_own(server):
    code = "context.set_response_status(422) or 'no thanks'"
    reply = infer(server, "results", tensor([code], "BYTES"), parameters=BINARY)
    assert (reply.status, reply.text) == (422, "no thanks")


def test_async_batches_may_share_an_output_array(server):
    futures = [begin(server, "reusing", tensor([n]), parameters=BINARY) for n in range(3)]
    for n, future in enumerate(futures):
        assert (
            binary_response(future.result())["outputs"][0]["data"] == struct.pack("<q", n) * 100_000
        )


def test_a_malformed_declaration_fails_the_load(site):
    config = {"serviceEnvelope": "tensors", "tensors": {"inputs": [{"name": "x"}]}}
    site.add_model("echo", ECHO, config=config)
    server = site.torchserve("--models", "all", ready=False)
    server.wait_for_output("tensors.inputs must be a list like")


def test_a_huge_tensor_takes_at_most_three_times_its_size(site):
    size = 100_000_000
    site.add_model("echo", ECHO)
    limits = {"max_request_size": 2 * size, "max_response_size": 2 * size}
    server = site.torchserve("--models", "all", properties={**ENVELOPE, **limits})
    (pid,) = server.wait_for_workers("echo", 1)
    x = tensor(bytes(range(250)) * (size // 250), "FP32", [size // 4])
    for _ in range(2):
        is_same = binary_response(infer(server, "echo", x, parameters=BINARY))["outputs"] == [x]
        assert is_same
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    assert int(peak_kib) * 1024 < 3 * size
