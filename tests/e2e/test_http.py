"""HTTP/1.1 on the wire: framing, connection reuse, pipelining and the limits on a request."""

import random
import socket
import uuid

import pytest

from support import RawConnection, handlers
from support.raw import encode_request

REQUEST_BYTES_MAX = 3_000_000
POST_ECHO = b"POST /predictions/echo HTTP/1.1\r\nHost: test\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module")
def gate(module_site):
    return module_site.gate()


@pytest.fixture(scope="module")
def server(module_site, gate):
    module_site.add_model("echo", handlers.ECHO)
    module_site.add_model("mirror", handlers.MIRROR)
    module_site.add_model("gated", handlers.GATED, config=gate.config)
    return module_site.torchserve(
        "--models", "all", properties={"max_request_size": REQUEST_BYTES_MAX}
    )


@pytest.fixture
def connection(server):
    with server.connect() as connection:
        yield connection


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def assert_still_open(connection):
    assert connection.request("POST", "/predictions/echo", b"next").body == b"next"


def assert_too_large(reply):
    assert reply.error()[0] == 413
    assert "max_request_size" in reply.text


@pytest.mark.parametrize("target", ["/ping", "/predictions/echo", "/nothing"])
def test_every_reply_has_the_common_headers(server, target):
    headers = server.inference.get(target).headers
    assert uuid.UUID(headers["x-request-id"]).version == 4
    assert headers["pragma"] == "no-cache"
    assert headers["cache-control"] == "no-cache; no-store, must-revalidate, private"
    assert headers["expires"] == "Thu, 01 Jan 1970 00:00:00 UTC"


def test_the_request_id_is_new_and_is_the_one_the_handler_sees(connection):
    replies = [
        connection.request("POST", "/predictions/mirror", b"", {"x-request-id": "mine"})
        for _ in range(20)
    ]
    ids = [reply.headers["x-request-id"] for reply in replies]
    assert ids == [reply.ok()["request_id"] for reply in replies]
    assert len({*ids, "mine"}) == 21


def test_the_servers_json_is_indented_and_ends_its_line(server):
    reply = server.inference.get("/ping")
    assert reply.body == b'{\n  "status": "Healthy"\n}\n'
    assert reply.headers["content-type"] == "application/json"


def test_one_connection_carries_many_requests(connection):
    for number in range(300):
        body = b"%d" % number
        assert connection.request("POST", "/predictions/echo", body).body == body


def test_the_management_port_keeps_alive_and_pipelines(server):
    with RawConnection(server.management.port) as connection:
        names = ["mirror", "echo", "gated"]
        connection.send(b"".join(encode_request("GET", f"/models/{name}") for name in names))
        assert [connection.read_reply().ok()[0]["modelName"] for _ in names] == names


def test_an_error_reply_leaves_the_connection_open(connection):
    assert connection.request("POST", "/predictions/absent", b"x" * 100_000).status == 404
    assert_still_open(connection)


def test_connection_close_is_honoured(connection):
    reply = connection.request("POST", "/predictions/echo", b"last", {"Connection": "close"})
    assert (reply.body, reply.headers["connection"]) == (b"last", "close")
    assert connection.read_to_end() == b""


def test_http_1_0_closes_unless_asked_to_keep_alive(connection):
    connection.send(b"GET /ping HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert connection.read_reply().headers["connection"] == "keep-alive"
    connection.send(b"GET /ping HTTP/1.0\r\n\r\n")
    assert connection.read_reply().status == 200
    assert connection.read_to_end() == b""


def test_a_reply_to_head_has_no_body(connection):
    assert connection.request("HEAD", "/ping").status == 200
    assert_still_open(connection)


def test_an_offer_to_upgrade_is_ignored(connection):
    offer = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert connection.request("POST", "/predictions/echo", b"plain", offer).body == b"plain"
    assert_still_open(connection)


def test_a_request_may_arrive_one_byte_at_a_time(server, connection):
    request = encode_request("POST", "/predictions/mirror", b"slow", {"X-Split": "many pieces"})
    for byte in request:
        connection.send(bytes([byte]))
        server.inference.get("/ping")  # Gives the server a turn in which to read the byte alone.
    seen = connection.read_reply().ok()
    assert seen["parameters"] == {"body": {"bytes": "slow"}}
    assert seen["headers"]["X-Split"] == "many pieces"


def test_pipelined_replies_keep_their_order_behind_a_slow_one(connection, gate):
    connection.send(
        encode_request("POST", "/predictions/gated", b"slow")
        + encode_request("GET", "/ping")
        + encode_request("POST", "/predictions/absent", b"lost")
        + encode_request("POST", "/predictions/echo", b"quick")
    )
    assert gate.pass_batch() == ["slow"]
    replies = [connection.read_reply() for _ in range(4)]
    assert [reply.status for reply in replies] == [200, 200, 404, 200]
    assert (replies[0].body, replies[3].body) == (b"slow", b"quick")
    assert len({reply.headers["x-request-id"] for reply in replies}) == 4


def test_a_long_pipeline_is_answered_in_full(connection):
    bodies = [b"%d" % number for number in range(500)]
    connection.send(b"".join(encode_request("POST", "/predictions/echo", body) for body in bodies))
    assert [connection.read_reply().body for _ in bodies] == bodies


def test_a_malformed_request_does_not_overtake_the_one_before_it(connection):
    connection.send(encode_request("POST", "/predictions/echo", b"fine") + b"NONSENSE\r\n\r\n")
    assert connection.read_reply().body == b"fine"
    assert connection.read_reply().status == 400


def test_a_client_that_half_closes_is_gone(server, connection, gate):
    connection.send(encode_request("POST", "/predictions/gated", b"abandoned"))
    running = gate.next_batch()
    connection.socket.shutdown(socket.SHUT_WR)
    assert connection.read_to_end() == b""
    running.release()

    following = server.begin_predict("gated", b"following")
    assert gate.pass_batch() == ["following"]
    assert following.result().body == b"following"


def test_a_body_that_is_cut_off_never_reaches_the_handler(server, connection, gate):
    connection.send(encode_request("POST", "/predictions/gated", b"0123456789")[:-5])
    connection.socket.shutdown(socket.SHUT_WR)
    connection.read_to_end()

    whole = server.begin_predict("gated", b"whole")
    assert gate.pass_batch() == ["whole"]
    assert whole.result().status == 200


def test_a_chunked_body_is_joined(connection):
    connection.send(POST_ECHO + CHUNKED + chunk(b"one ") + b"3;name=value\r\ntwo\r\n")
    connection.send(chunk(b"x" * 200_000) + b"0\r\nX-Trailer: ignored\r\n\r\n")
    assert connection.read_reply().body == b"one two" + b"x" * 200_000
    assert_still_open(connection)


def test_the_handler_sees_a_length_in_place_of_the_framing(connection):
    connection.send(b"POST /predictions/mirror HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\n")
    connection.send(CHUNKED)
    assert connection.read_reply().status == 100
    connection.send(chunk(b"abc") + chunk(b"de") + chunk(b""))
    headers = connection.read_reply().ok()["headers"]
    assert headers["content-length"] == "5"
    assert not {"Transfer-Encoding", "Expect"} & set(headers)


def test_expect_continue_is_answered_before_the_body(connection):
    connection.send(POST_ECHO + b"Content-Length: 4\r\nExpect: 100-Continue\r\n\r\n")
    assert connection.read_reply().status == 100
    connection.send(b"body")
    assert connection.read_reply().body == b"body"
    assert_still_open(connection)


def test_any_other_expectation_is_refused(connection):
    assert connection.request("POST", "/predictions/echo", b"x", {"Expect": "more"}).status == 417


@pytest.mark.parametrize("size", [0, 1, 65_535, 65_536, 65_537, REQUEST_BYTES_MAX])
def test_bodies_up_to_the_limit_come_back_intact(connection, size):
    body = random.Random(size).randbytes(size)
    reply = connection.request("POST", "/predictions/echo", body)
    assert (reply.status, reply.body == body) == (200, True)


def test_a_client_that_sends_too_much_can_still_read_why(server):
    assert_too_large(server.predict("echo", bytes(REQUEST_BYTES_MAX + 1)))


def test_too_large_a_body_is_refused_before_it_is_sent(connection):
    length = b"Content-Length: %d\r\n" % (REQUEST_BYTES_MAX + 1)
    connection.send(POST_ECHO + length + b"Expect: 100-continue\r\n\r\n")
    assert_too_large(connection.read_reply())


def test_the_limit_applies_to_the_sum_of_the_chunks(connection):
    half = chunk(bytes(REQUEST_BYTES_MAX // 2))
    connection.send(POST_ECHO + CHUNKED + half + half + chunk(b""))
    assert len(connection.read_reply().body) == REQUEST_BYTES_MAX
    connection.send(POST_ECHO + CHUNKED + half + half + chunk(b"x"))
    assert_too_large(connection.read_reply())


def test_a_long_head_within_the_limits_is_accepted(connection):
    headers = {f"X-Filler-{number}": "x" * 1000 for number in range(60)}
    seen = connection.request("POST", f"/predictions/mirror?{'q' * 16_000}", b"", headers).ok()
    assert headers.items() <= seen["headers"].items()


MALFORMED = {
    "not HTTP": b"hello\r\n\r\n",
    "a TLS handshake": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\r\n\r\n",
    "an unknown version": b"GET /ping HTTP/x\r\n\r\n",
    "a header without a colon": POST_ECHO + b"Broken\r\n\r\n",
    "a blank before the colon": POST_ECHO + b"Content-Length : 1\r\n\r\nx",
    "a bare CR": POST_ECHO + b"A: 1\rB: 2\r\n\r\n",
    "a NUL in a header": POST_ECHO + b"A: 1\x002\r\n\r\n",
    "a negative length": POST_ECHO + b"Content-Length: -1\r\n\r\n",
    "two lengths": POST_ECHO + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
    "a length and chunks": POST_ECHO + b"Content-Length: 5\r\n" + CHUNKED + chunk(b""),
    "a bad chunk size": POST_ECHO + CHUNKED + b"zz\r\n",
    "a long request line": encode_request("GET", f"/ping?{'q' * 16 * 1024}"),
    "one long header": encode_request("GET", "/ping", b"", {"A": "x" * 64 * 1024}),
    "many headers": encode_request("GET", "/ping", b"", {f"A{n}": "x" * 1000 for n in range(70)}),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_malformed_http_is_refused_and_ends_the_connection(connection, fault):
    connection.send(MALFORMED[fault])
    reply = connection.read_reply()
    assert reply.error() == (400, "BadRequestException", "Invalid HTTP message.")
    assert reply.headers["connection"] == "close"
    assert connection.read_to_end() == b""
