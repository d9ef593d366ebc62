"""The tensor decoder and encoder, and how a worker uses them for a handler with no envelope."""

import json
import math
import random
import struct

import pytest

from flambeau.tensors import raw
from flambeau.tensors.tensor import InvalidTensor
from flambeau.tensors.v2_request import decode_binary, text_or_bytes
from flambeau.worker.tensor_requests import handle_tensors
from flambeau.worker.wire import TENSORS, TensorBatch
from support.oip import LENGTH, binary_request, binary_response, strings, tensor
from ts.context import Context, RequestProcessor
from ts.torch_handler.request_envelope.kservev2 import KServev2Envelope

from .fake_core import CHUNK, Request

BINARY = {"binary_data_output": True}
VECTORS = {
    "BOOL": ("0100", [True, False]),
    "UINT8": ("00ff", [0, 255]),
    "UINT16": ("0100ffff", [1, 65535]),
    "UINT32": ("ffffffff", [2**32 - 1]),
    "UINT64": ("ffffffffffffffff", [2**64 - 1]),
    "INT8": ("807f", [-128, 127]),
    "INT16": ("0080", [-(2**15)]),
    "INT32": ("feffffff", [-2]),
    "INT64": ("0000000000000080", [-(2**63)]),
    "FP16": ("003cff7b00fc", [1.0, 65504.0, -math.inf]),
    "BF16": ("803f20c0807f", [1.0, -2.5, math.inf]),
    "FP32": ("0000c03f", [1.5]),
    "FP64": ("9a9999999999b93f", [0.1]),
    "BYTES": ("02000000c3a90000000001000000ff", ["é", "", b"\xff"]),
}
INPUTS = [
    tensor(bytes.fromhex(x), kind, [len(values)], kind) for kind, (x, values) in VECTORS.items()
]

# Answers with the expression in the request's parameter "answer", or else with what it saw.
HANDLER = """
    def answer(context, i, body):
        if isinstance(body, dict) and "answer" in body.get("parameters", {}):
            return eval(body["parameters"]["answer"])
        return repr((body, context.get_all_request_header(i)))

    def handle(data, context):
        return [answer(context, i, row["body"]) for i, row in enumerate(data or [])]
"""


def request(*inputs, suffix="", **members):
    body, headers = binary_request(*inputs, **members)
    return Request(body, TENSORS.decode() + suffix, list(headers.items()))


def answering(answer, **members):
    return request(parameters={**BINARY, "answer": answer}, **members)


@pytest.fixture
def worker(spawn):
    return spawn(HANDLER).loaded()


@pytest.mark.parametrize("item", INPUTS, ids=VECTORS)
def test_each_datatype_decodes_and_encodes(item):
    body, headers = binary_request(item)
    values = VECTORS[item["datatype"]][1]
    decoded = decode_binary(body, headers[LENGTH], text_or_bytes)
    assert repr(decoded) == repr({"inputs": [{**item, "data": values}]})
    assert raw.pack(item["datatype"], values) == item["data"]


def test_bf16_rounds_as_torch_does():
    import torch

    generator = random.Random(1)
    bits = [generator.getrandbits(32) for _ in range(5000)] + [0x3F808000, 0x3F818000]
    values = [x for x in struct.unpack("<5002f", struct.pack("<5002I", *bits)) if x == x]
    expected = torch.tensor(values).bfloat16().view(torch.int16).numpy().tobytes()
    assert raw.pack("BF16", values) == expected
    assert math.isnan(raw.unpack("BF16", memoryview(raw.pack("BF16", [math.nan])))[0])


@pytest.mark.parametrize(
    ("item", "complaint"),
    [
        (tensor(b"\0" * 7, "FP32", [2]), "7 bytes are not a whole number"),
        (tensor(b"\0" * 8, "FP32", [3]), "2 elements, which do not fit the shape [3]"),
        (tensor(b"\0", "UINT8", [10**18, 10**18]), "do not fit the shape"),
        (tensor(b"\2", "BOOL"), "0 or 1"),
        (tensor(b"\0", "FP8"), "datatype is 'FP8'"),
        (tensor(b"\xff\xff\xff\xffa", "BYTES", [1]), "element 0 runs past"),
        (tensor(strings(b"a") + b"\0", "BYTES", [2]), "element 1 runs past"),
        (tensor(strings(b"a", b"b"), "BYTES", [3]), "do not fit the shape"),
        ({**tensor(b"\0"), "parameters": {"binary_data_size": 2}}, "but 1 bytes are left"),
        ({**tensor(b"\0"), "parameters": {"binary_data_size": -1}}, "binary_data_size is -1"),
        ({**tensor([1]), "parameters": {"binary_data_size": 0}}, "both"),
        (tensor([300], "UINT8"), "300, which does not fit UINT8"),
    ],
)
def test_a_bad_tensor_is_named(item, complaint):
    body, headers = binary_request(item)
    with pytest.raises(InvalidTensor, match=r"^input 'x': ") as caught:
        decode_binary(body, headers[LENGTH], text_or_bytes)
    assert complaint in str(caught.value)


def test_the_handler_sees_a_json_request(worker):
    inputs = [tensor(strings(b"a", b"\xff"), "BYTES", [2]), tensor([[1], [2]], shape=[2, 1])]
    plain, encoded = worker.batch(request(*inputs, id="7"), request(inputs[0], suffix="+base64"))
    body, headers = eval(plain.body)
    flat = [tensor(["a", b"\xff"], "BYTES"), tensor([1, 2], shape=[2, 1])]
    assert body == {"inputs": flat, "id": "7"}
    json_type = "application/json"
    assert headers == {"body": {"content-type": json_type}, "Content-Type": json_type}
    assert eval(encoded.body)[0]["inputs"][0]["data"] == ["YQ==", "/w=="]


def test_without_decoding_the_handler_gets_the_text(spawn):
    worker = spawn(HANDLER, env={"TS_DECODE_INPUT_REQUEST": "false"}).loaded()
    body, _ = eval(worker.batch(request(tensor(strings(b"a", b"\xff"), "BYTES", [2])))[0].body)
    assert type(body) is bytearray
    assert json.loads(body) == {"inputs": [tensor(["a", "/w=="], "BYTES")]}


def test_a_handlers_json_becomes_binary(worker):
    outputs = [
        tensor([2**64 - 1], "UINT64", name="big"),
        tensor(['"é"', {"a": 1}], "BYTES", name="text"),
        {**tensor([[1, 2.0]], "INT8", [1, -1], "nested"), "parameters": {"unit": "m"}},
    ]
    answer = {"model_version": 1.0, "parameters": {"p": 1}, "outputs": outputs}
    forms = [answer, json.dumps(answer), json.dumps(answer).encode()]
    for result in worker.batch(*(answering(repr(form), id="7") for form in forms)):
        assert binary_response(result) == {
            "id": "7",
            "model_name": "m",
            "model_version": "1.0",
            "parameters": {"p": 1},
            "outputs": [
                {**outputs[0], "data": b"\xff" * 8},
                {**outputs[1], "data": strings('"é"'.encode(), b'{"a": 1}')},
                {**outputs[2], "data": b"\1\2", "shape": [1, 2]},
            ],
        }


def test_failures_stay_with_their_requests(worker):
    good = "context.set_response_header(i, 'x-id', context.request_ids[i]) or {'outputs': []}"
    batch = [
        request(tensor(b"\0", "FP32")),
        Request(b"{}", TENSORS.decode()),
        answering("'hello'"),
        answering(repr({"outputs": [tensor([1.5])]})),
        answering(repr({"outputs": [tensor([1])]}), outputs=[{"name": "y"}]),
        answering("context.set_response_status(404, '', i) or 'no such thing'"),
        answering(good),
        Request(b"plain"),
    ]
    results = worker.batch(*batch)
    assert [result.status for result in results] == [400, 400, 500, 500, 400, 404, 200, 200]
    assert LENGTH.encode() in results[1].body
    assert b"not a valid v2 response: it is not JSON" in results[2].body
    assert b"output 'x': element 0 is 1.5" in results[3].body
    assert results[5].body == b"no such thing"
    assert results[6].headers["x-id"] == batch[6].request_id
    assert eval(results[7].body)[0] == b"plain"


def test_stopping_criteria_skip_a_refused_request(spawn):
    source = """
        def handle(data, context):
            context.stopping_criteria = [lambda _: False for _ in data or ()]
            return ["more"] * len(data or ())
    """
    worker = spawn(source, mode="continuous").loaded()
    bad, good = worker.batch(request(tensor(b"\0", "FP32")), request(tensor([1])))
    assert (bad.status, good.outcome, good.body) == (400, CHUNK, b"more")


ODDITIES = [None, True, -1, 0, 1, 3, 2**63, 10**400, 1.5, math.nan, "", "\ud800", "BYTES", "BF16"]
ODDITIES += [[], {}, [[]], [-1], [-1, 0], [0, 10**12], [10**12, 0], [1] * 40, [[1], 2], {"name": 1}]


def mutate_json(value, generator):
    if not isinstance(value, (dict, list)) or not value or generator.random() < 0.1:
        return generator.choice(ODDITIES)
    value = value.copy()
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if generator.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_json(value[key], generator)
    return value


def mutated_request(generator):
    inputs = generator.sample([*INPUTS, *(tensor([[1, 0]], k, [1, 2]) for k in VECTORS)], 2)
    outputs = [{"name": inputs[0]["name"], "parameters": {"binary_data": True}}]
    body, headers = binary_request(*inputs, id="a", parameters=BINARY, outputs=outputs)
    length = int(headers[LENGTH])
    if generator.random() < 0.6:
        head = json.dumps(mutate_json(json.loads(body[:length]), generator)).encode()
        return bytearray(head + body[length:]), str(len(head))
    body = bytearray(body)
    for _ in range(generator.randrange(3)):
        at = generator.randrange(generator.choice([0, min(length, len(body))]), len(body) + 1)
        body[at : at + generator.randrange(3)] = generator.randbytes(generator.randrange(3))
    return body, str(length if generator.random() < 0.9 else generator.choice(ODDITIES))


@pytest.mark.parametrize("seed", range(2))
def test_fuzzed_requests_get_a_result_or_a_400(seed):
    generator = random.Random(seed)
    envelope = KServev2Envelope(lambda rows, _: [len(rows)] * len(rows))
    context = Context("m", ".", None, 1, None, "0")
    statuses = []
    for _ in range(4000):
        body, length = mutated_request(generator)
        rows = TensorBatch([{"body": body}], as_text=generator.random() < 0.3)
        rows.content_types[0] = TENSORS
        context.request_processor = [processor := RequestProcessor({LENGTH: length})]
        (result,) = handle_tensors(envelope.handle, rows, context)
        status, message, _ = processor.failure or (200, "", "")
        assert status == 400 or (status == 200 and result), (body, length, message)
        assert len(message.encode()) < 1000
        statuses.append(status)
    assert min(statuses.count(200), statuses.count(400)) > 400
