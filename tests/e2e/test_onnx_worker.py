"""`flambeau-onnx` as the handler `flambeau.onnx`, with batches that the test chooses."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest

from python.fake_core import LOADED, OnnxWorker, Request
from support import onnx_models
from support.oip import LENGTH, binary_request, strings, tensor

pytestmark = onnx_models.needs_worker

ADD = """(float[N,M] x, float[N,M] y) => (float[N,M] sum, float[N,M] negated) {
    sum = Add(x, y)
    negated = Neg(x)
}"""
# Adds the number of rows that ran together to each row, which no model should do.
COUNT_ROWS = """(int64[N] x) => (int64[N] y) {
    rows = Shape(x)
    y = Add(x, rows)
}"""


@pytest.fixture
def start(tmp_path):
    def start(graph, env=None, **load):
        files = {"model.onnx": onnx_models.model(graph) if isinstance(graph, str) else graph}
        workers.append(stack.enter_context(closing(OnnxWorker(tmp_path, files, env, **load))))
        return workers[-1]

    workers = []
    with ExitStack() as stack:
        yield start
        for worker in workers:  # A clean exit lets the sanitizers look for leaks.
            if worker.process.returncode is None:
                worker.socket.shutdown(1)
                assert worker.process.wait(60) == 0, worker.stderr()


def ready(worker):
    worker.expect(LOADED)
    return worker


def ask(*inputs, **members):
    return Request(json.dumps({"inputs": inputs, **members}).encode())


def ask_binary(*inputs, **members):
    body, headers = binary_request(*inputs, **members)
    return Request(body, "application/vnd.flambeau.tensors", [(LENGTH, headers[LENGTH])])


def data(result):
    return [output["data"] for output in result.json()["outputs"]]


def raw(result):
    return result.body[int(result.headers[LENGTH]) :]


def pair(values, shape, y=None):
    return tensor(values, "FP32", shape), y or tensor(values, "FP32", shape, "y")


def identity(kind):
    return f"({kind}[N] x) => ({kind}[N] y) {{ y = Identity(x) }}"


@pytest.mark.parametrize(
    ("kind", "datatype", "values", "misfit"),
    [
        ("bool", "BOOL", [True, False], 2),
        ("int8", "INT8", [-128, 127], 128),
        ("int16", "INT16", [-32768, 32767], -32769),
        ("int32", "INT32", [-(2**31), 3.0], 1.5),
        ("int64", "INT64", [-(2**63), 2**63 - 1], 2**63),
        ("uint8", "UINT8", [0, 255], -1),
        ("uint16", "UINT16", [0, 65535], True),
        ("uint32", "UINT32", [0, 2**32 - 1], "1"),
        ("uint64", "UINT64", [0, 2**64 - 1], 2**64),
        ("float16", "FP16", [65504, -0.5], 65520),
        ("bfloat16", "BF16", [2.0**40, -0.5], 1e39),
        ("float", "FP32", [0.25, float("-inf")], 1e39),
        ("double", "FP64", [0.1, 5e-324], None),
        ("string", "BYTES", ['a\0"é🐈', ""], 1),
    ],
)
def test_each_datatype_comes_back(start, kind, datatype, values, misfit):
    worker = ready(start(identity(kind)))
    binary = {"binary_data_output": True}
    for _ in range(6):  # The first joined runs are only checks.
        plain, bad, short, packed = worker.batch(
            ask(tensor(values, datatype)),
            ask(tensor([values[0], misfit], datatype)),
            ask(tensor(values[1:], datatype)),
            ask(tensor(values, datatype), parameters=binary),
        )
    assert (data(plain), data(short)) == ([values], [values[1:]])
    assert bad.status == 400
    assert b"input 'x': element 1" in bad.body
    assert data(worker.batch(ask_binary(tensor(raw(packed), datatype, [2])))[0]) == [values]


@pytest.mark.parametrize(("kind", "datatype"), [("float16", "FP16"), ("float", "FP32")])
def test_numbers_round_as_numpy_rounds_them(start, kind, datatype):
    dtype = np.float16 if kind == "float16" else np.float32
    random = np.random.default_rng(0)
    numbers = random.normal(size=5000) * 10.0 ** random.integers(-9, 4, 5000)
    near = numbers.astype(dtype)
    ties = (near.astype(float) + np.nextafter(near, dtype(np.inf)).astype(float)) / 2
    numbers = np.concatenate([numbers, ties, np.nextafter(ties, 0), [-0.0]])
    given = tensor(numbers.tolist(), datatype)
    plain, packed = ready(start(identity(kind))).batch(
        ask(given), ask(given, parameters={"binary_data_output": True})
    )
    assert raw(packed) == numbers.astype(dtype).tobytes()
    assert np.array(data(plain)[0], dtype).tobytes() == raw(packed)


def test_an_empty_tensor_cannot_ask_for_a_huge_answer(start):
    worker = ready(start("(float[N, M] x) => (float[N, M] y) { y = Identity(x) }"))
    small, huge = worker.batch(*(ask(tensor([], "FP32", [rows, 0])) for rows in (9, 10**9)))
    assert (small.status, huge.status) == (200, 400)


def test_each_request_gets_its_own_rows_and_outputs(start):
    worker = start(ADD)
    port = {"datatype": "FP32", "shape": [-1, -1]}
    assert json.loads(worker.expect(LOADED)[1]) == {
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "x", **port}, {"name": "y", **port}],
        "outputs": [{"name": "sum", **port}, {"name": "negated", **port}],
    }
    for _ in range(6):
        results = worker.batch(
            ask(*pair([1, 2], [1, 2]), id="é", outputs=[{"name": "negated"}]),
            ask(*pair([[3, 4], [5, 6]], [2, 2])[::-1]),
            ask(*pair([7], [1, 1]), outputs=[{"name": "negated"}, {"name": "sum"}]),
            ask(*pair([1, 2, 3, 4], [2, 2], tensor([10, 20], "FP32", [1, 2], "y"))),
            ask(*pair([], [0, 2])),
        )
        assert list(map(data, results)) == [
            [[-1, -2]],
            [[6, 8, 10, 12], [-3, -4, -5, -6]],
            [[-7], [14]],
            [[11, 22, 13, 24], [-1, -2, -3, -4]],
            [[], []],
        ]
    assert results[0].json()["id"] == "é"
    assert results[1].json()["outputs"][0]["shape"] == [2, 2]
    assert worker.stderr() == ""


def test_a_bad_request_fails_alone(start):
    x, y = pair([1, 2], [1, 2])
    cases = {
        "is not JSON": Request(b'{"inputs": [1,]}'),
        "nested more than 128": Request(b"[" * 100_000),
        "not empty or a form": Request(parameters=[]),
        "input 'y' is missing": ask(x),
        "input 'x': it is given twice": ask(x, x),
        "no input 'z'; the model has 'x', 'y'": ask({**x, "name": "z"}),
        "no output 'z'": ask(x, y, outputs=[{"name": "z"}]),
        "the model takes FP32": ask({**x, "datatype": "FP64"}, y),
        "the model takes [-1,-1]": ask({**x, "shape": [2]}, y),
        "needs 3 elements, but it has 2": ask({**x, "shape": [1, 3]}, y),
        "too large": ask({**x, "shape": [2**62, 4]}, y),
        "nested as its shape says": ask({**x, "data": [[1], [2]]}, y),
        "middle of an element": ask_binary({**x, "data": bytes(7)}, y),
        "cannot run on input 'x' [1,3]": ask(tensor([1, 2, 3], "FP32", [1, 3]), y),
    }
    *failures, good = ready(start(ADD)).batch(*cases.values(), ask(x, y))
    for words, result in zip(cases, failures, strict=True):
        assert (result.status, result.failed) == (400, True)
        assert words in result.body.decode()
    assert data(good) == [[2, 4], [-1, -2]]


def test_a_failure_inside_a_joined_run_is_traced_to_its_request(start):
    graph = """(int64[N] x) => (int64[N] y) {
        table = Constant<value = int64[2] {10, 20}>()
        y = Gather(table, x)
    }"""
    first, bad, last = ready(start(graph)).batch(*(ask(tensor([i])) for i in (0, 5, 1)))
    assert (data(first), bad.status, data(last)) == ([[10]], 400, [[20]])


@pytest.mark.parametrize(
    ("graph", "answers", "reason"),
    [
        (COUNT_ROWS, [[2], [3]], "depends on the other requests"),
        ("(int64[N] x) => (int64[M] y) { y = Concat<axis=0>(x, x) }", [[1, 1], [2, 2]], "one row"),
    ],
)
def test_a_model_that_mixes_rows_runs_each_request_alone(start, graph, answers, reason):
    worker = ready(start(graph))
    for _ in range(6):
        results = worker.batch(ask(tensor([1])), ask(tensor([2])))
        assert [data(result)[0] for result in results] == answers
    assert worker.stderr().count(reason) == 1


def test_requests_do_run_together_once_the_checks_have_passed(start):
    graph = COUNT_ROWS.replace("Add", "Mul")  # Zeros hide the mixing from the checks.
    worker = ready(start(graph))
    for _ in range(4):
        worker.batch(ask(tensor([0])), ask(tensor([0, 0])))
    assert list(map(data, worker.batch(ask(tensor([1])), ask(tensor([1, 2]))))) == [[[3]], [[3, 6]]]


def test_answers_that_cannot_be_sent(start):
    worker = ready(start(identity("string"), max_response_size=300))
    given = tensor(strings(b"\xff"), "BYTES", [1])
    text, binary, large = worker.batch(
        ask_binary(given),
        ask_binary(given, parameters={"binary_data_output": True}),
        ask(tensor(["x" * 300], "BYTES")),
    )
    assert (text.status, raw(binary), large.status) == (400, given["data"], 500)


def test_the_session_follows_the_share_of_the_cores(start):
    worker = ready(start(identity("int64")))
    for threads in (2, 3):
        worker.share_threads(threads)
        assert data(worker.batch(ask(tensor([1])))[0]) == [[1]]
    assert worker.stdout().startswith("Threads for ONNX Runtime: 2\n")


@pytest.mark.parametrize("labels", [[10, -1, 2], ["é", "Zed", "b"]])
def test_a_zipmap_is_a_tensor_of_rows_by_sorted_classes(start, labels):
    worker = start(onnx_models.zipmap_classifier(labels))
    scores = {"name": "output_probability", "datatype": "FP32", "shape": [-1, -1]}
    assert json.loads(worker.expect(LOADED)[1])["outputs"][1] == scores
    for _ in range(6):  # The first joined runs are only checks.
        one, two, best, empty = worker.batch(
            ask(tensor([1, 2, 3], "FP32", [1, 3])),
            ask(tensor([6, 5, 4, 7, 9, 8], "FP32", [2, 3])),
            ask(tensor([1, 2, 3], "FP32", [1, 3]), outputs=[{"name": "output_probability"}]),
            ask(tensor([], "FP32", [0, 3]), outputs=[{"name": "output_probability"}]),
        )
        assert (data(one), data(best)) == ([[labels[2]], [2, 3, 1]], [[2, 3, 1]])
        assert two.json()["outputs"][1] == scores | {"shape": [2, 3], "data": [5, 4, 6, 9, 8, 7]}
        assert empty.json()["outputs"] == [scores | {"shape": [0, 0], "data": []}]
    assert worker.stderr() == ""


def test_another_kind_of_sequence_is_left_out(start):
    graph = """(float[N] x) => (seq(float[N]) parts, float[N] y) {
        parts = SequenceConstruct(x, x)
        y = Neg(x)
    }"""
    worker = ready(start(graph))
    assert data(worker.batch(ask(tensor([1], "FP32")))[0]) == [[-1]]
    assert "Leaving out the output 'parts'" in worker.stderr()


def test_a_file_that_is_no_model_fails_to_load(start):
    assert "model.onnx" in start(b"junk").load_failure()["detail"]


def test_a_missing_library_names_the_package(start, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    failure = start(ADD, python=str(tmp_path / "bare/bin/python")).load_failure()
    assert 'pip install "flambeau[onnx]"' in failure["detail"]
