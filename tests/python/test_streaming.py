"""Chunks reach their own request, in order, until it is answered or cancelled."""

import json

import pytest

from .fake_core import ANSWERED, BATCH_FAILED, CHUNK, FAILED, Request

# The first request's body is the script of the whole batch.
HANDLER = """
    import itertools, threading, time
    from ts.handler_utils.utils import send_intermediate_predict_response
    from ts.protocol import otf_message_handler

    kept = {}

    def handle(data, context):
        if data is None:
            return
        def send(chunks, ids=None, message="ok", code=200):
            ids = context.request_ids if ids is None else ids
            send_intermediate_predict_response(chunks, ids, message, code, context)
        names = {**globals(), "context": context, "send": send, "results": ["end"] * len(data)}
        exec(bytes(data[0]["body"]), names)
        return names["results"]
"""


@pytest.fixture
def worker(spawn):
    return spawn(HANDLER).loaded()


def start(worker, script, others=0):
    requests = [Request(script.encode()), *(Request() for _ in range(others))]
    worker.send(*requests)
    return requests


def bodies(results):
    return [(result.item_id, result.body) for result in results]


def test_chunks_are_serialised_as_results_are(worker):
    script = "context.set_response_header(1, 'x-a', 'b'); context.set_response_status(201, idx=1)\n"
    a, b = start(worker, script + "send([b'raw', {'n': 1}]); send(['é', 'z'])", others=1)
    raw, structured = worker.read_chunks()
    assert (raw.item_id, raw.outcome, raw.body, raw.headers) == (a.item_id, CHUNK, b"raw", {})
    assert (structured.json(), structured.status, structured.format) == ({"n": 1}, 201, 1)
    assert structured.headers == {"x-a": "b"}
    assert bodies(worker.read_chunks()) == [(a.item_id, "é".encode()), (b.item_id, b"z")]
    assert [(r.outcome, r.body) for r in worker.read_results()] == [(ANSWERED, b"end")] * 2


def test_the_older_import_path_streams_to_part_of_a_batch(worker):
    function = "otf_message_handler.send_intermediate_predict_response"
    script = function + "({1: 'b'}, {1: context.request_ids[1]}, '', 200, context)"
    _, b = start(worker, script, others=1)
    assert bodies(worker.read_chunks()) == [(b.item_id, b"b")]


def test_threads_do_not_tear_each_others_frames(worker):
    script = """
def run(i):
    for n in range(20):
        send({i: bytes([i, n]) * 200_000}, {i: context.request_ids[i]})
threads = [threading.Thread(target=run, args=[i]) for i in range(4)]
[t.start() for t in threads], [t.join() for t in threads]
"""
    requests = start(worker, script, others=3)
    chunks = [chunk for _ in range(80) for chunk in worker.read_chunks()]
    for i, request in enumerate(requests):
        received = [chunk.body for chunk in chunks if chunk.item_id == request.item_id]
        assert received == [bytes([i, n]) * 200_000 for n in range(20)]
    assert len(worker.read_results()) == 4


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        ("send({0: {1}}, only)", 503, b"Unsupported model output data type."),
        ("send(['x'], only, 'Too long', 422)", 422, b"Too long"),
    ],
)
def test_a_failed_chunk_ends_only_its_request(worker, call, status, message):
    script = f"only = {{0: context.request_ids[0]}}; {call}; send(['a', 'b'])"
    a, b = start(worker, script, others=1)
    (failed,) = worker.read_chunks()
    assert (failed.item_id, failed.outcome) == (a.item_id, FAILED)
    assert (failed.status, failed.body) == (status, message)
    assert bodies(worker.read_chunks()) == [(b.item_id, b"b")]


def test_a_cancelled_request_gets_no_more_chunks_and_the_handler_can_tell(worker):
    script = """
send(['a', 'b'])
while not context.is_cancelled(0):
    time.sleep(0.001)
send(['a', str(context.is_cancelled(1))])
"""
    a, b = start(worker, script, others=1)
    assert len(worker.read_chunks()) == 2
    worker.cancel(a)
    assert bodies(worker.read_chunks()) == [(b.item_id, b"False")]
    assert worker.read_results()[1].body == b"end"


def test_an_endless_handler_ends_with_its_last_client_despite_work_ahead(worker):
    a, b = start(worker, "while True: send(['a', 'b'])", others=1)
    worker.read_chunks()
    (ahead,) = start(worker, "results = [str(context.is_cancelled())]")
    worker.cancel(a)
    while len(chunks := worker.read_chunks()) == 2:
        pass
    assert bodies(chunks) == [(b.item_id, b"b")]
    worker.cancel(b)
    assert len(worker.skip_chunks()) == 2
    assert bodies(worker.read_results()) == [(ahead.item_id, b"False")]
    assert "Traceback" not in worker.stderr()


def test_a_cancel_after_the_answer_changes_nothing(worker):
    for script in ("pass", "context.is_cancelled()", "pass"):  # Before and after it listens
        answered = Request(script.encode())
        assert worker.batch(answered)[0].body == b"end"
        worker.cancel(answered)
    assert worker.predict(b"pass").body == b"end"
    worker.socket.shutdown(1)
    assert worker.process.wait(90) == 0


def test_ids_from_an_earlier_batch_reach_nobody(worker):
    worker.predict(b"kept['ids'] = context.request_ids")
    start(worker, "send(['secret'], kept['ids'])")
    assert json.loads(worker.expect(BATCH_FAILED)[1])["cause"] == "BatchCancelled"


def test_a_handlers_unit_test_needs_no_server():
    from ts.context import Context
    from ts.handler_utils.utils import send_intermediate_predict_response

    context = Context("m", ".", None, 1, None, "0")
    send_intermediate_predict_response(["a"], {0: "id"}, "ok", 200, context)
    assert context.is_cancelled() is False
