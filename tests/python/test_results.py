"""What becomes of a handler's results, statuses, headers and exceptions."""

import collections
import http
import json
import math
import random

import pytest

from flambeau.worker import indented_json

from .fake_core import Request

CANNOT = "which JSON cannot hold"


def between_good_requests(worker, code):
    """The result of `code`, having checked that its batch mates got their answers."""
    request = Request(code.encode())
    before, result, after = worker.batch(Request(b"'before'"), request, Request(b"'after'"))
    assert (before.status, before.body) == (200, b"before")
    assert (after.status, after.body) == (200, b"after")
    assert (request.request_id in worker.stderr()) == result.failed
    return result


def test_each_type_has_its_format(evaluator):
    codes = ["b'\\xff'", "bytearray(2)", "'é'", "{'é': [1.5, None]}", "None"]
    results = evaluator.batch(*(Request(code.encode()) for code in codes))
    assert [(result.format, result.body) for result in results] == [
        (0, b"\xff"),
        (0, b"\0\0"),
        (2, "é".encode()),
        (1, b'{\n  "\\u00e9": [\n    1.5,\n    null\n  ]\n}'),
        (1, b"null"),
    ]


def test_indented_json_is_the_standard_library_s():
    rng = random.Random(0)
    leaves = [None, True, False, 0, -(10**30), 1e-7, -0.0, math.nan, -math.inf, "", 'é\n"\ud800']
    leaves += [http.HTTPStatus.OK, collections.OrderedDict(a=[1, {"b": "\n"}]), {1: [2], None: 3}]

    def value(depth):
        kind = rng.choice([None, list, tuple, dict] if depth else [None])
        if kind is None:
            return rng.choice(leaves)
        items = [value(depth - 1) for _ in range(rng.randrange(4))]
        return {f"é{i}": item for i, item in enumerate(items)} if kind is dict else kind(items)

    for sample in (value(4) for _ in range(2000)):
        assert indented_json.dumps(sample) == json.dumps(sample, indent=2)


def test_status_and_headers_go_to_their_own_request(evaluator):
    code = """[context.set_response_status(404, "No\\r\\nsuch", i),
        context.set_response_content_type(i, "a/b"), context.set_response_header(i, "n", 7),
        context.set_response_header(i, b"raw", b"x"), context.set_response_header(i, "no", None)]"""
    plain, marked = evaluator.batch(Request(b"1"), Request(code.encode()))
    assert (plain.status, plain.reason, plain.headers) == (200, "", {})
    assert (marked.status, marked.reason, marked.failed) == (404, "No  such", False)
    assert marked.headers == {"content-type": "a/b", "n": "7", "raw": "x"}


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("{1, 2}", f"TypeError: result has the type set, {CANNOT}; use a list"),
        (
            "{'a\\n': [1, {2: b'x'}]}",
            f"TypeError: result['a\\n'][1][2] has the type bytes, {CANNOT}; "
            "decode it, or encode it with base64",
        ),
        ("[{(1,): 2}]", f"TypeError: result[0] has a key of type tuple, {CANNOT}; use a string"),
        ("(lambda loop: [loop.append(loop), loop][1])([])", "ValueError"),
        ("'\\ud800'", "UnicodeEncodeError"),
    ],
)
def test_an_unserialisable_element_fails_alone(evaluator, code, cause):
    result = between_good_requests(evaluator, code)
    assert (result.failed, result.status, result.reason) == (True, 503, cause)
    assert result.body == b"Unsupported model output data type."
    assert cause in evaluator.stderr()
    assert "Traceback" not in evaluator.stderr()


def test_arrays_and_scalars_become_json_at_any_depth(evaluator):
    codes = {
        "{'p': np.float32(0.5)}": {"p": 0.5},
        "np.arange(4).reshape(2, 2)": [[0, 1], [2, 3]],
        "np.int8(3)": 3,
        "{np.int64(1): (np.bool_(1), np.array(['a']), np.longdouble(2))}": {"1": [True, ["a"], 2]},
        "np.array([{'a': np.ones(1, 'f2')}, None])": [{"a": [1.0]}, None],
    }
    requests = [f"(lambda np: {code})(__import__('numpy'))".encode() for code in codes]
    results = evaluator.batch(*map(Request, requests))
    assert [result.json() for result in results] == list(codes.values())


def test_tensors_inside_containers_become_json():
    import numpy as np
    import torch

    value = {"a": [torch.ones(2, dtype=torch.bfloat16, requires_grad=True)], "b": torch.tensor(3)}
    assert indented_json.dumps(value) == json.dumps({"a": [[1.0, 1.0]], "b": 3}, indent=2)
    for bad, words in (
        (torch.ones(1, dtype=torch.complex64), r"result\[0\]\[0\] has the type complex"),
        (np.zeros(2, "datetime64[ns]"), r"result\[0\] has the type datetime64"),
    ):
        with pytest.raises(TypeError, match=words):
            indented_json.dumps([bad])


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("context.set_response_status(100, '', i)", "status"),
        ("context.set_response_status('teapot', '', i)", "status"),
        ("context.set_response_header(i, 'a', 'b\\r\\nc: d')", "control character"),
        ("context.set_response_header(i, 'a', 'b\\0')", "control character"),
        ("context.set_response_header(i, 'a b', 'c')", "token"),
        ("context.set_response_header(i, 'a', 'b' * 70_000)", "64 KiB"),
        ("context.request_processor.__setitem__(i, None)", "AttributeError"),
    ],
)
def test_a_bad_status_or_header_fails_alone(evaluator, code, cause):
    result = between_good_requests(evaluator, code)
    assert (result.failed, result.status, result.headers) == (True, 503, {})
    assert cause in result.reason


def test_an_oversized_element_fails_alone(spawn):
    worker = spawn(max_response_size=10).loaded()
    assert between_good_requests(worker, "bytes(10)").body == bytes(10)
    result = between_good_requests(worker, "'é' * 6")
    assert (result.failed, result.status) == (True, 500)
    assert result.body == b"Response is 12 bytes but the limit is 10; raise max_response_size"


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        ("KeyError('private')", 503, "Prediction failed"),
        ("ConnectionResetError()", 503, "Prediction failed"),
        ("ValueError('\\ud800\\0' * 10**6)", 503, "Prediction failed"),
        ("RuntimeError('CUDA error: device-side assert triggered')", 503, "Prediction failed"),
        ("RuntimeError('CUDA out of memory. Tried to allocate')", 507, "Out of resources"),
        ("RuntimeError('CUDA failed with error out of memory')", 507, "Out of resources"),
        ("RuntimeError('failed to allocated memory')", 507, "Out of resources"),
        ("MemoryError()", 507, "Out of resources"),
        ("PredictionException('Too long', 422)", 422, "Too long"),
        ("PredictionException({'a': 1}, 42)", 500, "{'a': 1}"),
    ],
)
def test_an_exception_fails_the_batch_and_the_worker_goes_on(evaluator, error, status, message):
    requests = [Request(b"1"), Request(f"throw({error})".encode())]
    failure = evaluator.batch_failure(*requests)
    name = error.partition("(")[0]
    assert (failure["status"], failure["message"], failure["cause"]) == (status, message, name)
    assert failure["detail"].startswith(name)
    log = evaluator.stderr()
    assert "in throw" in log
    assert all(request.request_id in log for request in requests)
    assert evaluator.predict(b"2").json() == 2


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("(1,)", "Invalid model predict output"),
        ("None", "Invalid model predict output"),
        ("[1, 2]", "number of batch response mismatched"),
        ("data and data.clear() or data", "number of batch response mismatched"),
    ],
)
def test_the_result_is_a_list_as_long_as_the_batch(spawn, result, message):
    failure = spawn(f"handle = lambda data, context: {result}").loaded().batch_failure(Request())
    assert (failure["status"], failure["message"]) == (503, message)


def test_the_handler_s_time_is_reported(evaluator):
    code = b"(lambda now: [-now(), sum(range(10**5)), now()])(__import__('time').perf_counter_ns)"
    start, _, end = evaluator.predict(code).json()
    assert evaluator.handler_ns >= start + end


def test_the_log_leads_with_a_refusal_s_message(evaluator):
    evaluator.batch_failure(Request(b"throw(PredictionException('Too\\nlong', 400))"))
    assert evaluator.stderr().splitlines()[0].endswith("PredictionException: 'Too\\nlong'")
