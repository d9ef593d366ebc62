"""Envelopes in a real worker, and built directly as users' code does."""

import base64
import json
import struct
import sys

import numpy as np
import pytest
import torch

from flambeau.envelopes import Tensor
from support import tiny
from support.oip import binary_response, strings, tensor
from ts.context import Context, RequestProcessor
from ts.metrics.metrics_store import MetricsStore
from ts.torch_handler.base_handler import BaseHandler
from ts.torch_handler.image_classifier import ImageClassifier
from ts.torch_handler.object_detector import ObjectDetector
from ts.torch_handler.request_envelope.base import BaseEnvelope
from ts.torch_handler.request_envelope.body import BodyEnvelope
from ts.torch_handler.request_envelope.json import JSONEnvelope
from ts.torch_handler.request_envelope.kserve import KServeEnvelope
from ts.torch_handler.request_envelope.kservev2 import KServev2Envelope
from ts.torch_handler.text_classifier import TextClassifier
from ts.torch_handler.unit_tests.test_utils.mock_context import MockContext
from ts.utils.util import PredictionException

from .fake_core import DESCRIBE, PYTHON_DIR, Request

# Each row is a number, which its request also carries in the header x-rows.
HANDLER = """
    import asyncio
    from ts.handler_utils.utils import send_intermediate_predict_response as send

    class Handler:
        def initialize(self, context):
            pass

        def handle(self, data, context):
            if context.get_request_header(0, "describe") == "True":
                return [{"rows": data}]
            numbers = [row["data"][0] if isinstance(row, dict) else row for row in data]
            for i, number in enumerate(numbers):
                assert str(number) in context.get_request_header(i, "x-rows").split()
                context.set_response_header(i, f"x-row-{number}", context.request_ids[i])
                context.set_response_header(i, "x-batch", len(data))
                if number == 13:
                    context.set_response_status(418, "Unlucky", i)
            if context.get_request_header(0, "x-stream"):
                send(list(map(str, numbers)), context.request_ids, "", 200, context)
            return self.results(numbers)

        def results(self, numbers):
            return [10 * number for number in numbers]

    class Doubling(Handler):
        def results(self, numbers):
            return [10 * number for number in numbers] + [-number for number in numbers]

    class Waiting(Handler):
        async def handle(self, data, context):
            if not hasattr(self, "second"):
                self.second = asyncio.Event()
                await self.second.wait()
            self.second.set()
            return super().handle(data, context)
"""
WRAPPING = ["json", "kserve", "kservev2"]


def request(envelope, *numbers, headers=()):
    body = {"instances": numbers}
    if envelope == "kservev2":
        body = {"id": str(numbers), "inputs": [tensor([n], name=f"n{n}") for n in numbers]}
    headers = [("x-rows", " ".join(map(str, numbers))), *headers]
    return Request(json.dumps(body).encode(), "application/json", headers)


def values(result):
    body = result.json()
    return body.get("predictions") or [output["data"][0] for output in body["outputs"]]


def own_headers(result):
    return {name: value for name, value in result.headers.items() if name.startswith("x-row")}


def run(envelope, *bodies, explain=False):
    """The results, with a failure in place of each that failed."""
    context = Context("m", ".", None, 4, None, "0", metrics=MetricsStore({}, "m"))
    context.request_processor = [RequestProcessor({"explain": str(explain)}) for _ in bodies]
    context.request_ids = {index: f"id{index}" for index in range(len(bodies))}
    results = envelope.handle([{"body": body} for body in bodies], context)
    return [p.failure or x for p, x in zip(context.request_processor, results, strict=True)]


def outputs_of(*results, **members):
    (answer,) = run(
        KServev2Envelope(lambda *_: list(results)), {"inputs": [tensor([1])], **members}
    )
    return answer["outputs"] if isinstance(answer, dict) else answer


@pytest.mark.parametrize("envelope", WRAPPING)
def test_each_row_belongs_to_its_own_request(spawn, envelope):
    worker = spawn(HANDLER, handler="handler:Handler", envelope=envelope).loaded()
    batch = [Request(b"{"), request(envelope, 1, 2), Request(b"[]"), request(envelope, 13)]
    bad, pair, worse, unlucky = worker.batch(*batch)
    assert [x.status for x in (bad, pair, worse, unlucky)] == [400, 200, 400, 418]
    assert b"the body is not JSON" in bad.body
    assert (values(pair), values(unlucky), pair.headers["x-batch"]) == ([10, 20], [130], "3")
    assert own_headers(pair) == dict.fromkeys(["x-row-1", "x-row-2"], batch[1].request_id)
    assert own_headers(unlucky) == {"x-row-13": batch[3].request_id}
    assert [result.status for result in worker.batch(Request(), Request())] == [400, 400]

    streaming = request(envelope, 1, 2, headers=[("x-stream", "1")])
    worker.send(Request(), streaming, other := request(envelope, 3))
    chunks = worker.read_chunks() + worker.read_chunks()
    assert [(x.item_id, x.body, set(own_headers(x).values())) for x in chunks] == [
        (streaming.item_id, b"1", {streaming.request_id}),
        (other.item_id, b"3", {other.request_id}),
        (streaming.item_id, b"2", {streaming.request_id}),
    ]
    assert values(worker.read_results()[2]) == [30]

    described = worker.predict(operation=DESCRIBE, parameters=[])
    assert described.json() == {"rows": [{}]}


@pytest.mark.parametrize("envelope", ["kserve", "kservev2"])
def test_results_that_do_not_match_the_rows_are_never_shared_out(spawn, envelope):
    worker = spawn(HANDLER, handler="handler:Doubling", envelope=envelope).loaded()
    assert worker.batch_failure(request(envelope, 1, 2), request(envelope, 3))["status"] == 503
    first, bad, last = worker.batch(request(envelope, 1, 2), Request(), request(envelope, 3))
    assert (values(first), bad.status, values(last)) == ([10, 20, -1, -2], 400, [30, -3])
    assert worker.stderr().count("one at a time") + worker.stdout().count("one at a time") == 1


def test_async_batches_keep_their_own_requests(spawn):
    v2 = "kservev2"
    worker = spawn(HANDLER, handler="handler:Waiting", envelope=v2, mode="async").loaded()
    worker.send(request(v2, 1, 2), Request(), request(v2, 3))
    worker.send(request(v2, 4))
    assert (worker.read_select(), worker.read_results()[0].json()["id"]) == (1, "(4,)")
    assert worker.read_select() == 0
    first, bad, last = worker.read_results()
    assert (first.json()["id"], bad.status, last.json()["id"]) == ("(1, 2)", 400, "(3,)")
    assert (values(last), list(own_headers(last))) == ([30], ["x-row-3"])


def test_an_unknown_envelope_fails_the_load(spawn):
    detail = spawn(envelope="kserve3").load_failure()["detail"]
    assert "service_envelope is 'kserve3', but must be one of body, json, kserve" in detail


def test_continuous_batching_goes_without_a_wrapping_envelope(spawn):
    assert spawn(envelope="kserve", mode="continuous").loaded().predict(b"1 + 1").body == b"2"


def test_json_takes_arrays_and_names_what_it_cannot_take():
    answers = [{"p": np.float32(0.5)}, {"tags": {1}}]
    envelope = JSONEnvelope(lambda rows, _: [answers[row] for row in rows])
    good, bad = run(envelope, {"instances": [0]}, {"instances": [0, 1]})
    assert good == '{"predictions": [{"p": 0.5}]}'
    assert bad.cause.startswith("TypeError: result[1]['tags'] has the type set")


def test_json_decodes_b64():
    instances = [{"b64": "YQ=="}, {"image": {"b64": "Yg=="}, "deep": [{"b64": "Yw=="}]}]
    envelope = JSONEnvelope(lambda rows, _: [x if x == {1} else repr(x) for x in rows])
    bodies = [{"instances": x} for x in (instances, [{"b64": "Y"}], [{1}], [])]
    good, bad, unsupported, empty = run(envelope, *bodies)
    seen = [repr(b"a"), repr({"image": b"b", "deep": [{"b64": "Yw=="}]})]
    assert good == json.dumps({"predictions": seen})
    assert (bad.status, unsupported.status, empty.status) == (400, 503, 400)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (tensor([1, 2, 3, 4], shape=[2, 2]), [[1, 2], [3, 4]]),
        (tensor([[1, 2], [3, 4]], shape=[1, -1, 2]), [[[1, 2], [3, 4]]]),
        (tensor([[1], [2]], shape=[-1]), [1, 2]),
        (tensor([1, 2.5], "FP16", -1), [1.0, 2.5]),
        (tensor([2**64 - 1, 0], "UINT64"), [2**64 - 1, 0]),
        (tensor([True], "BOOL", []), True),
        (tensor([], shape=[0, 10**12]), []),
        (tensor([], shape=[2, 0]), [[], []]),
        (tensor(["text"], "BYTES", [-1]), "text"),
        (tensor(["text"], "BYTES", [4]), "text"),
        (tensor("text", "BYTES", -1), "text"),
        (tensor(["a", "b"], "BYTES", [2, 1]), [["a"], ["b"]]),
    ],
)
def test_v2_inputs_take_their_shape(item, expected):
    (row,) = KServev2Envelope(None).parse_input([{"body": json.dumps({"inputs": [item]})}])
    assert repr(row) == repr({**item, "data": expected})


@pytest.mark.parametrize(
    ("item", "complaint"),
    [
        (tensor([1, 2, 3], shape=[2, 2]), "3 elements"),
        (tensor([1, 2, 3], shape=[-1, 2]), "3 elements"),
        (tensor([[1, 2, 3], [4, 5, 6]], shape=[3, 2]), "nested as [2, 3]"),
        (tensor([[1], [2, 3]], shape=[3]), "ragged"),
        (tensor([[1], 2]), "ragged"),
        (tensor([1], shape=[-1, -1]), "not a list of sizes"),
        (tensor([1], shape=[True]), "not a list of sizes"),
        (tensor([1], shape=[1] * 65), "more than 64"),
        (tensor([], shape=[10**12, 0]), "too many rows"),
        (tensor([0] * 9000, shape=[9000] + [1] * 31), "too many rows"),
        (tensor([0] * 500_000, shape=[500_000, 1, 1, 1]), "too many rows"),
        (tensor([1], "int64"), "datatype is 'int64'"),
        (tensor([0, 1, 128, 2], "INT8"), "element 2 is 128"),
        (tensor([-1], "UINT64"), "-1"),
        (tensor([2**63]), "does not fit INT64"),
        (tensor([1.5]), "1.5"),
        (tensor([True]), "True"),
        (tensor([2], "BOOL"), "2"),
        (tensor(["1"], "FP32"), "'1'"),
        (tensor([None], "FP64"), "None"),
        (tensor([70000], "FP16"), "70000"),
        (tensor([3.4e38], "BF16"), "3.4e+38"),
        (tensor([1e39], "FP32"), "1e+39"),
        (tensor([1], "BYTES"), "does not fit BYTES"),
        (tensor(None, shape=[1]), 'no "data"'),
    ],
)
def test_a_v2_input_that_does_not_fit_is_named(item, complaint):
    envelope = KServev2Envelope(lambda rows, _: [row["data"] for row in rows])
    bad, good = run(envelope, {"inputs": [item]}, {"inputs": [tensor([7])]})
    assert bad.status == 400
    assert bad.message.startswith("Invalid request: input 'x': ")
    assert complaint in bad.message
    assert (good["id"], good["outputs"]) == ("id1", [tensor([7])])


def test_v2_results_have_numpys_datatypes():
    half = np.ones((2, 1), np.float16)
    assert outputs_of([[1], [2.5]], half, [half, half], {"a": np.float64(1)}, [2**63], b"a") == [
        tensor([1.0, 2.5], "FP64"),
        tensor([1.0] * 2, "FP16", name="output-1"),
        tensor([1.0] * 4, "FP16", name="output-2"),
        tensor([{"a": 1.0}], "BYTES", name="output-3"),
        tensor([2**63], "UINT64", name="output-4"),
        tensor(["a"], "BYTES", name="output-5"),
    ]


def test_v2_named_outputs_keep_their_shape_and_can_be_selected():
    result = {
        "array": np.zeros((0, 3), np.int32),
        "torch": torch.ones(1, 2, dtype=torch.bfloat16, requires_grad=True),
        "stated": Tensor("UINT8", [2, 1], [1, 2]),
        "plain": [["a"]],
    }
    expected = [
        tensor([], "INT32", [0, 3], "array"),
        tensor([1.0, 1.0], "BF16", [1, 2], "torch"),
        tensor([1, 2], "UINT8", [2, 1], "stated"),
        tensor(["a"], "BYTES", [1, 1], "plain"),
    ]
    assert outputs_of(result) == expected
    assert outputs_of(result, outputs=[{"name": "plain"}, {"name": "torch"}]) == expected[::-2]
    status, message, _ = outputs_of(result, outputs=[{"name": "other"}])
    assert (status, message[:26]) == (400, "There is no output 'other'")


@pytest.mark.parametrize("result", [[[1], [2, 3]], Tensor("INT8", [1], [200]), b"\xff"])
def test_a_v2_result_that_is_no_tensor_is_a_500(result):
    status, message, _ = outputs_of(result)
    assert status == 500
    assert "output 'x'" in message


def test_a_batch_may_have_one_dict_of_outputs_for_each_request():
    calls = []

    def add(rows, context):
        calls.append(dict(context.request_ids))
        pairs = zip(rows[::2], rows[1::2], strict=True)
        return [{"sum": np.add(a["data"], b["data"])} for a, b in pairs]

    bodies = [{"inputs": [tensor([n]), tensor([10], name="y")]} for n in (1, 2)]
    answers = run(KServev2Envelope(add), *bodies)
    assert [x["outputs"] for x in answers] == [[tensor([n], name="sum")] for n in (11, 12)]
    assert calls == [{0: "id0", 1: "id0", 2: "id1", 3: "id1"}]


def test_a_json_request_may_ask_for_binary_outputs(spawn):
    source = "def handle(data, context): return [row['data'] for row in data or ()]"
    worker = spawn(source, envelope="kservev2").loaded()
    inputs = [tensor([1], name="a"), tensor(["é"], "BYTES", name="b"), tensor([2], name="c")]
    outputs = [{"name": "b"}, {"name": "c", "parameters": {"binary_data": False}}, {"name": "a"}]
    body = {"inputs": inputs, "outputs": outputs, "parameters": {"binary_data_output": True}}
    assert binary_response(worker.predict(json.dumps(body).encode()))["outputs"] == [
        {**inputs[1], "data": strings("é".encode())},
        inputs[2],
        {**inputs[0], "data": struct.pack("<q", 1)},
    ]


def test_a_subclass_refuses_one_request():
    class Numbers(BaseEnvelope):
        def parse_input(self, data):
            if any(not row["body"].isdigit() for row in data):
                raise PredictionException("Not a number", 422)
            return [int(row["body"]) for row in data]

        def format_output(self, data):
            return [f"<{result}>" for result in data]

    envelope = Numbers(
        lambda rows, context: [(x, context.request_ids[i]) for i, x in enumerate(rows)]
    )
    bad, good = run(envelope, "a", "2")
    assert (bad[:2], good) == ((422, "Not a number"), "<(2, 'id1')>")


def test_a_mock_context_is_enough(tmp_path):
    context = MockContext(model_dir=str(tmp_path))
    envelope = KServeEnvelope(lambda rows, _: rows)
    assert envelope.handle([{"body": {"instances": [1]}}], context) == [{"predictions": [1]}]
    with pytest.raises(PredictionException, match="instances"):
        envelope.handle([{"body": {"instance": 1}}], context)
    (answer,) = KServev2Envelope(lambda *_: [2]).handle(
        [{"body": {"inputs": [tensor([1])]}}], context
    )
    assert answer["outputs"] == [tensor([2])]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Takes a built-in handler and its model's source, and returns its `handle`."""

    def load(handler, source):
        (tmp_path / "net.py").write_text(source)
        (tmp_path / "source_vocab.pt").write_bytes(tiny.saved(tiny.VOCABULARY))
        monkeypatch.syspath_prepend(tmp_path)
        handler.initialize(MockContext(None, str(tmp_path), "net.py"))
        return handler.handle

    yield load
    sys.modules.pop("net", None)


def encoded(data):
    return base64.b64encode(data).decode()


# Each envelope, how to send it an image, and how to find the first result in its answer.
IMAGE_FORMS = {
    "body": (BodyEnvelope, lambda x: x, lambda x: x),
    "json": (
        JSONEnvelope,
        lambda x: {"instances": [{"b64": encoded(x)}]},
        lambda x: json.loads(x)["predictions"][0],
    ),
    "kserve": (
        KServeEnvelope,
        lambda x: {"instances": [{"data": encoded(x)}]},
        lambda x: next(iter(x.values()))[0],
    ),
    "kservev2": (
        KServev2Envelope,
        lambda x: {"inputs": [tensor([encoded(x)], "BYTES", [-1])]},
        lambda x: x["outputs"][0]["data"],
    ),
}


@pytest.mark.parametrize("name", IMAGE_FORMS)
@pytest.mark.parametrize(
    ("handler", "source", "explain"),
    [
        (ImageClassifier, tiny.CLASSIFIER, False),
        (ImageClassifier, tiny.CLASSIFIER, True),
        (ObjectDetector, tiny.DETECTOR, False),
    ],
    ids=["classify", "explain", "detect"],
)
def test_an_envelope_changes_no_built_in_handlers_result(load, name, handler, source, explain):
    handler = handler()
    if explain:
        handler.image_processing = lambda image: (
            torch.tensor(np.array(image)).permute(2, 0, 1) / 255
        )
    handle = load(handler, source)
    envelope, wrap, unwrap = IMAGE_FORMS[name]
    images = [tiny.picture("red", size=(3, 2)), b"junk", tiny.picture("gray", size=(3, 2))]
    red, bad, gray = run(envelope(handle), *map(wrap, images), explain=explain)
    bare = run(handler, *images, explain=explain)[::2]
    if name == "kservev2":
        bare = [np.array(result).flatten().tolist() for result in bare]
    assert ([unwrap(red), unwrap(gray)], bad.status) == (bare, 400)
    assert bare[0] != bare[1]


def test_each_text_is_explained_for_its_own_target(load):
    envelope = KServeEnvelope(load(handler := TextClassifier(), tiny.TEXT_MODEL))
    rows = [{"data": "good", "target": 1}, {"data": "bad"}, {"data": "good", "target": 0}]
    pair, last = run(envelope, {"instances": rows[:2]}, {"instances": rows[2:]}, explain=True)
    alone = [handler.handle([row], handler.context)[0] for row in rows]
    assert (pair, last) == ({"explanations": alone[:2]}, {"explanations": alone[2:]})
    assert alone[0] != alone[2]


def test_the_base_handler_takes_instances(load):
    source = "import torch\nclass Negate(torch.nn.Module):\n    def forward(self, x): return -x"
    envelope = KServeEnvelope(load(BaseHandler(), source))
    answers = run(envelope, {"instances": [[1, 2], [3, 4]]}, {"instances": [[5, 6]]})
    assert answers == [{"predictions": [[-1, -2], [-3, -4]]}, {"predictions": [[-5, -6]]}]


def test_the_manuals_handler_builds_its_own_envelope(load):
    page = (PYTHON_DIR.parent / "docs/envelopes.md").read_text()
    exec(page.split("```python\n")[-1].split("```")[0], names := {})
    load(handler := names["Handler"](), tiny.CLASSIFIER)
    (answer,) = run(handler, {"instances": [encoded(tiny.picture("blue"))]})
    assert next(iter(answer["predictions"][0])) == "2"
