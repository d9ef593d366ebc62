"""What a handler is given: its `data`, and the batch's ids and headers."""

import hashlib
import random

import pytest

from .fake_core import Request, batch_frame

SHOW_ROWS = "handle = lambda data, context: data and [repr(row) for row in data]"
ECHO = "handle = lambda data, context: data and [row['body'] for row in data]"


def test_values_are_decoded_by_content_type(spawn):
    cases = [
        ("application/json", '{"é": [1]}'.encode(), {"é": [1]}),
        ("application/json", b"{oops", bytearray(b"{oops")),
        ("application/json", b"[" * 100_000, bytearray(b"[" * 100_000)),
        ("application/jsonl", b"1", bytearray(b"1")),
        ("text/plain", "é".encode(), "é"),
        ("text/plain", b"\xff", bytearray(b"\xff")),
        ("", b"", bytearray()),
    ]
    worker = spawn(SHOW_ROWS).loaded()
    requests = [Request(body, content_type) for content_type, body, _ in cases]
    answers = [result.body.decode() for result in worker.batch(*requests)]
    assert answers == [repr({"body": value}) for _, _, value in cases]
    assert f"{requests[1].request_id} is not valid application/json" in worker.stdout()


def test_decoding_can_be_turned_off(spawn):
    worker = spawn(SHOW_ROWS, env={"TS_DECODE_INPUT_REQUEST": "false"}).loaded()
    assert worker.predict(b"1", "application/json").body == b"{'body': bytearray(b'1')}"


def test_parameters_become_keys_and_the_last_of_a_name_wins(spawn):
    form = Request(parameters=[("a", "", b"1"), ("é", "text/csv", b"2"), ("a", "", b"3")])
    results = spawn(SHOW_ROWS).loaded().batch(form, Request(parameters=[]))
    assert [r.body.decode() for r in results] == ["{'a': bytearray(b'3'), 'é': '2'}", "{}"]


def test_headers_keep_their_spelling_and_are_found_in_any_case(evaluator):
    headers = [("X-Tag", "old"), ("x-tag", "lower"), ("X-Tag", "é"), ("Empty", "")]
    code = b"""[context.get_all_request_header(0),
        *(context.get_request_header(0, key) for key in ("X-Tag", "x-tag", "EMPTY", "none"))]"""
    assert evaluator.predict(code, "a/b", headers).json() == [
        {"body": {"content-type": "a/b"}, "X-Tag": "é", "x-tag": "lower", "Empty": ""},
        *("é", "lower", "", None),
    ]


def test_ids_and_processors_are_plain_writable_and_new_for_each_batch(evaluator):
    types = b"type(context.request_ids) is dict and type(context.request_processor) is list"
    assert evaluator.predict(types).json() is True
    overwrite = b"[setattr(context, 'request_ids', {0: 'mine'}), context.get_request_id()][1]"
    assert evaluator.predict(overwrite).body == b"mine"
    evaluator.predict(b"context.set_response_header(0, 'stale', 'yes')")

    requests = [Request(b"context.request_ids"), Request(b"context.get_request_id(7)")]
    ids, unknown = evaluator.batch(*requests)
    assert ids.json() == {"0": requests[0].request_id, "1": requests[1].request_id}
    assert ids.headers == {}
    assert unknown.json() is None


def test_batches_written_ahead_are_answered_in_order(spawn):
    worker = spawn(ECHO).loaded()
    batches = [[Request(b"%d.%d" % (n, i)) for i in range(1 + n % 3)] for n in range(100)]
    worker.socket.sendall(b"".join(batch_frame(*batch) for batch in batches))
    for batch in batches:
        answers = [(result.item_id, result.body) for result in worker.read_results()]
        assert answers == [(request.item_id, request.body) for request in batch]


def test_a_batch_is_answered_before_the_next_has_fully_arrived(spawn):
    worker = spawn(ECHO).loaded()
    second = batch_frame(Request(b"second", headers=[("a", "b")]))
    for cut in range(1, len(second)):
        worker.socket.sendall(batch_frame(Request(b"first")) + second[:cut])
        assert worker.read_results()[0].body == b"first"
        worker.socket.sendall(second[cut:])
        assert worker.read_results()[0].body == b"second"


@pytest.mark.parametrize("sizes", [[5_000_000, 0, 3, 70_000], [100] * 1500])
def test_large_batches_survive_writes_cut_short_by_signals(spawn, sizes):
    ticking = "import signal\nsignal.signal(signal.SIGALRM, lambda *_: None)\n"
    ticking += "signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)\n"
    bodies = [random.Random(n).randbytes(size) for n, size in enumerate(sizes)]
    results = spawn(ticking + ECHO).loaded().batch(*map(Request, bodies))
    digests = [hashlib.sha256(result.body).digest() for result in results]
    assert digests == [hashlib.sha256(body).digest() for body in bodies]
