"""A handler's chunks reach the client as they are made, and a failed stream looks failed."""

import pytest

from support import handlers
from support.streams import Stream, StreamCut


@pytest.fixture(scope="module")
def gate(module_site):
    return module_site.gate()


@pytest.fixture(scope="module")
def server(module_site, gate):
    files = {"gated.py": handlers.GATED}
    module_site.add_model("model", handlers.STREAMER, config=gate.config, files=files)
    module_site.add_model("echo", handlers.ECHO)
    return module_site.torchserve("--models", "model.mar", "echo.mar")


def test_chunks_arrive_in_order_before_the_handler_returns(server, gate):
    with Stream(server, "model", b"one two !gate three last") as stream:
        assert [next(stream), next(stream)] == [b"one", b"two"]
        gate.pass_batch()
        assert list(stream) == [b"three", b"last"]
        status, headers = stream.head
        assert (status, headers["ts_stream_next"]) == (200, "true")
        assert headers["content-type"] == "text/plain; charset=utf-8"
        assert stream.request("POST", "/predictions/model", b"plain").body == b"plain"


def test_an_empty_chunk_does_not_end_the_stream(server):
    with Stream(server, "model", b" one  two ") as stream:
        assert list(stream) == [b"one", b"two"]
        assert stream.request("GET", "/ping").status == 200


def test_a_slow_reader_holds_the_handler_back_and_loses_nothing(server, gate):
    with Stream(server, "model", b"!flood last") as stream:
        for number in range(96):
            assert next(stream) == bytes([number]) * 2**20
            if number < 32:  # So far that no buffer on the way could hold the rest
                assert server.predict("echo", b"meanwhile").body == b"meanwhile"
                assert not gate.has_batch()
        gate.pass_batch()
        assert list(stream) == [b"last"]


def test_a_client_that_leaves_stops_the_handler_but_not_the_worker(server):
    with Stream(server, "model", b"!forever last") as stream:
        pid = stream.head[1]["x-pid"]
    reply = server.predict("model", b"next")
    assert (reply.body, reply.headers["x-pid"]) == (b"next", pid)


def test_an_error_before_the_first_chunk_is_an_ordinary_reply(server):
    assert server.predict("model", b"!raise last").error()[::2] == (503, "Prediction failed")


@pytest.mark.parametrize("fault", [b"!raise", b"!crash"])
def test_a_fault_after_the_first_chunk_cuts_the_stream(server, fault):
    with Stream(server, "model", b"one %b last" % fault) as stream:
        assert next(stream) == b"one"
        with pytest.raises(StreamCut):
            next(stream)
    assert server.predict("model", b"next").body == b"next"


def test_an_http_1_0_client_can_tell_a_cut_stream_from_a_whole_one(server):
    def ask(body):
        with server.connect() as connection:
            head = f"POST /predictions/model HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.send(head.encode() + body)
            return connection.read_to_end()

    assert ask(b"one two last").endswith(b"\r\n\r\nonetwolast")
    with pytest.raises(ConnectionResetError):
        ask(b"one !raise last")


def test_a_reader_that_stalls_is_cut_off_for_the_sake_of_those_who_wait(site):
    config = {"responseTimeout": 2}
    site.add_model("model", handlers.STREAMER, config=config, files={"gated.py": handlers.GATED})
    server = site.torchserve("--models", "all", properties={"connection_stall_timeout": 3600})
    with Stream(server, "model", b"!flood last") as stream:
        next(stream)
        assert server.predict("model", b"next").body == b"next"
        with pytest.raises(StreamCut):
            list(stream)
