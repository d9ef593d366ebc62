"""One async worker holds many requests, and each has its own end."""

import signal

import pytest

from support import handlers, wait_until
from support.processes import Process
from support.streams import Stream, StreamCut

HANDLER = """
import asyncio, gated
from ts.handler_utils.utils import send_intermediate_predict_response

async def handle(data, context):
    if data[0]["body"] == b"stream":
        send_intermediate_predict_response(["begun"], context.request_ids, "", 200, context)
        try:
            await asyncio.Event().wait()
        finally:
            print("The stream's task ended")
    bodies = await asyncio.to_thread(gated.handle, data, context)
    if bodies == ["raise"]:
        raise ValueError("as asked")
    context.set_response_header(0, "x-seen-id", context.get_request_id())
    return bodies
"""


@pytest.fixture(scope="module")
def gate(module_site):
    return module_site.gate()


@pytest.fixture(scope="module")
def server(module_site, gate):
    config = {"asyncCommunication": True, **gate.config}
    module_site.add_model("model", HANDLER, config=config, files={"gated.py": handlers.GATED})
    return module_site.torchserve("--models", "model.mar")


def hold(server, gate, *bodies):
    return [(server.begin_predict("model", body), gate.next_batch()) for body in bodies]


def test_answers_come_in_the_order_that_they_finish(server, gate):
    for future, batch in reversed(hold(server, gate, b"a", b"b", b"c")):
        batch.release()
        reply = future.result()
        assert [reply.text] == batch.bodies
        assert reply.headers["x-seen-id"] == reply.headers["x-request-id"]


def test_one_error_fails_one_request(server, gate):
    (good, good_batch), (bad, bad_batch) = hold(server, gate, b"good", b"raise")
    bad_batch.release()
    assert bad.result().error()[::2] == (503, "Prediction failed")
    good_batch.release()
    assert good.result().text == "good"


def test_a_client_that_leaves_cancels_its_task(server):
    with Stream(server, "model", b"stream") as stream:
        assert next(stream) == b"begun"
    wait_until(lambda: "The stream's task ended" in server.output(), "the task to end")
    assert "responseTimeout" not in server.output()


def test_a_timeout_cancels_the_task_and_spares_the_worker(site):
    config = {"asyncCommunication": True, "responseTimeout": 1}
    site.add_model("model", HANDLER, config=config, files={"gated.py": handlers.GATED})
    server = site.torchserve("--models", "model.mar")
    workers = server.wait_for_workers("model", 1)
    with Stream(server, "model", b"stream") as stream, pytest.raises(StreamCut):
        list(stream)
    wait_until(lambda: "The stream's task ended" in server.output(), "the task to end")
    assert server.wait_for_workers("model", 1) == workers
    server.wait_for_output("exceptions.CancelledError")
    logged = server.output().partition("than responseTimeout allows")[2]
    assert 'handler.py", line' in logged


def test_after_a_crash_every_request_runs_again(server, gate):
    held = hold(server, gate, b"a", b"b")
    Process.of(held[0][1].pid).send(signal.SIGKILL)
    assert sorted(gate.pass_batch() + gate.pass_batch()) == ["a", "b"]
    assert [future.result().text for future, _ in held] == ["a", "b"]
    assert server.wait_for_workers("model", 1) != [held[0][1].pid]
