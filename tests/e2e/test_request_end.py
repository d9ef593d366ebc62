"""A response is logged and counted once, after its last byte, with the status that it ended in."""

import re
import socket
import time

import pytest

from support import handlers, wait_until
from support.http2 import Http2
from support.raw import encode_request
from support.streams import Stream, StreamCut

PAUSE_MS = 200


@pytest.fixture(scope="module")
def gate(module_site):
    return module_site.gate()


@pytest.fixture(scope="module")
def server(module_site, gate):
    files = {"gated.py": handlers.GATED}
    module_site.add_model("model", handlers.STREAMER, config=gate.config, files=files)
    module_site.add_model("echo", handlers.ECHO)
    limits = {"max_request_size": 2**26, "max_response_size": 2**26}
    properties = {"metrics_mode": "prometheus", **limits}
    server = module_site.torchserve("--models", "all", properties=properties)
    assert server.predict("model", b"!raise last").status == 503  # Makes the counter appear.
    return server


def lines(server, target):
    """The status and the milliseconds of each access line for `target`."""
    marker = f"/ping?after={time.monotonic_ns()}"
    server.inference.get(marker).ok()
    wait_until(lambda: marker in server.log("access_log.log"), "the log to catch up")
    pattern = rf'{re.escape(target)} HTTP/[\d.]+" (\d+) (\d+)$'
    return [tuple(map(int, x)) for x in re.findall(pattern, server.log("access_log.log"), re.M)]


def pause():
    time.sleep(1.1 * PAUSE_MS / 1000)  # The loop's clock may be a few milliseconds behind.


@pytest.mark.parametrize(("word", "status"), [("more", 200), ("!raise", 503), ("!crash", 500)])
@pytest.mark.parametrize("protocol", ["http1", "http2"])
def test_a_stream_has_the_status_and_the_time_of_its_end(server, gate, protocol, word, status):
    model, body = f"model?{protocol}-{status}", f"one !gate {word} last".encode()
    failures = server.metric("Requests5XX")

    def finish_after_a_pause():
        batch = gate.next_batch()
        pause()
        assert lines(server, model) == []
        batch.release()

    if protocol == "http1":
        with Stream(server, model, body) as stream:
            assert next(stream) == b"one"
            finish_after_a_pause()
            if status == 200:
                assert list(stream) == [b"more", b"last"]
            else:
                with pytest.raises(StreamCut):
                    list(stream)
    else:
        with Http2(server.inference.port) as connection:
            stream = connection.begin("POST", f"/predictions/{model}", body)
            connection.read_until(lambda: connection.streams[stream].body)
            finish_after_a_pause()
            assert connection.finish(stream).ended == (status == 200)

    ((logged, duration_ms),) = lines(server, model)
    assert logged == status and duration_ms >= PAUSE_MS
    assert server.metric("Requests5XX") == failures + (status != 200)


def test_a_client_that_leaves_a_stream_is_logged_as_having_left(server):
    with Stream(server, "model?left", b"!forever last") as stream:
        next(stream)
    assert [status for status, _ in wait_until(lambda: lines(server, "model?left"), "it")] == [499]


@pytest.mark.parametrize("client", ["reads", "half-closes", "leaves"])
def test_an_answer_larger_than_the_sockets_hold_is_logged_once_it_has_left(server, client):
    target, body = f"/predictions/echo?{client}", bytes(48 * 2**20)
    with server.connect() as connection:
        connection.send(encode_request("POST", target, body))
        connection.socket.recv(1, socket.MSG_PEEK)
        if client == "half-closes":
            connection.socket.shutdown(socket.SHUT_WR)
        pause()
        assert lines(server, target) == []
        if client != "leaves":
            assert connection.read_reply().body == body
    ((status, duration_ms),) = wait_until(lambda: lines(server, target), "the line")
    assert status == 200 and duration_ms >= PAUSE_MS
