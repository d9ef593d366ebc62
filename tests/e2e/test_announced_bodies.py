"""A body that is announced but not sent takes no memory from the requests that are."""

import contextlib
import random

import pytest

from support import Site, handlers, rpc, wait_until
from support.http2 import Http2
from support.raw import encode_request

KIB = 1024
MIB = 1024 * KIB
SIZE = MIB
LIMITS = {"max_request_size": SIZE, "max_buffered_size": 4 * SIZE}
BODY = random.Random(0).randbytes(SIZE - 100)
TARGET = "/predictions/echo"
PREDICTIONS = "/org.pytorch.serve.grpc.inference.InferenceAPIsService/Predictions"
GRPC = {"content-type": "application/grpc", "te": "trailers"}

# Says how much of the shared bodies the worker has read, which it has only if a body came that way.
MEASURES_SHARED_MEMORY = """
import re

def handle(data, context):
    with open("/proc/self/status") as status:
        return data and [int(re.search(r"RssShmem:\\s*(\\d+)", status.read())[1]) * 1024]
"""


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("echo", handlers.ECHO)
    return module_site.torchserve("--models", "all", properties=LIMITS)


@pytest.fixture(scope="module")
def keyed_server():
    with Site() as site:
        site.add_model("echo", handlers.ECHO)
        properties = {**LIMITS, "disable_token_authorization": "false"}
        yield site.torchserve("--models", "all", properties=properties)


def begin_http1(stack, server, sent):
    """Send the first `sent` bytes of BODY. The result sends the rest, and returns the answer."""
    connection = stack.enter_context(server.connect())
    connection.send(encode_request("POST", TARGET, BODY)[: sent - len(BODY)])

    def finish():
        connection.send(BODY[sent:])
        return connection.read_reply().body

    return finish


def begin_stream(stack, server, sent, target, headers, payload):
    connection = stack.enter_context(Http2(server.ports.inference))
    stream = connection.open("POST", target, headers)
    for start in range(0, sent, 16 * KIB):
        connection.h2.send_data(stream, payload[start : min(sent, start + 16 * KIB)])
    connection.round_trip()

    def finish():
        connection.send_body(stream, payload[sent:])
        return bytes(connection.finish(stream).body)

    return finish


def begin_http2(stack, server, sent):
    return begin_stream(stack, server, sent, TARGET, {"content-length": str(len(BODY))}, BODY)


def begin_grpc(stack, server, sent):
    message = rpc.request("echo", BODY).SerializeToString()
    frame = b"\0" + len(message).to_bytes(4) + message
    return begin_stream(stack, server, 5 + sent, PREDICTIONS, GRPC, frame)


@pytest.mark.parametrize("sent", [1, 40 * KIB])
@pytest.mark.parametrize("begin", [begin_http1, begin_http2, begin_grpc])
def test_only_the_bytes_that_have_arrived_are_charged(server, begin, sent):
    count = 12  # Together they announce three times max_buffered_size.
    server.wait_for_empty_buffers()
    with contextlib.ExitStack() as stack:
        uploads = [begin(stack, server, sent) for _ in range(count)]
        wait_until(lambda: server.metric("flambeau_buffered_bytes") >= count * sent, "the bytes")
        assert server.metric("flambeau_buffered_bytes") < count * (sent + 2 * KIB)
        assert server.predict("echo", BODY).body == BODY
        for finish in uploads:
            assert finish().endswith(BODY)
    server.wait_for_empty_buffers()


def test_a_body_is_refused_once_the_bytes_of_others_have_filled_the_memory(server):
    server.wait_for_empty_buffers()
    with contextlib.ExitStack() as stack:
        late = begin_http1(stack, server, 40 * KIB)
        wait_until(lambda: server.metric("flambeau_buffered_bytes") >= 40 * KIB, "its first part")
        uploads, sent = [], len(BODY) - 64 * KIB
        for _ in range(4):  # One at a time, so that each is charged exactly what it has sent.
            uploads.append(begin_http1(stack, server, sent))
            wait_until(
                lambda: server.metric("flambeau_buffered_bytes") >= 40 * KIB + len(uploads) * sent,
                "the other body",
            )
        assert b"max_buffered_size" in late()
        for finish in uploads:
            assert finish() == BODY


@pytest.mark.parametrize("framing", ["Content-Length: 1000000", "Transfer-Encoding: chunked"])
@pytest.mark.parametrize(
    ("target", "status"), [(TARGET, 400), ("/absent", 400), ("/%", 403), ("/ping", 200)]
)
def test_without_a_key_the_answer_comes_before_the_body(keyed_server, framing, target, status):
    with keyed_server.connect() as connection:
        head = f"POST {target} HTTP/1.1\r\n{framing}\r\nExpect: 100-continue\r\n\r\n"
        connection.send(head.encode())
        reply = connection.read_reply()
        assert (reply.status, reply.headers["connection"]) == (status, "close")
    with Http2(keyed_server.ports.inference) as connection:
        assert connection.reply(connection.open("POST", target)).status == status
        assert connection.request("GET", "/ping").status == 200


def test_a_client_that_sends_its_whole_body_still_learns_that_its_key_is_wrong(keyed_server):
    assert keyed_server.predict("echo", BODY).error()[:2] == (400, "InvalidKeyException")
    key = {"authorization": f"Bearer {keyed_server.key('inference')}"}
    with keyed_server.connect() as connection:
        assert connection.request("POST", TARGET, b"small").status == 400
        assert connection.request("POST", TARGET, BODY, key).body == BODY
    with Http2(keyed_server.ports.inference) as connection:
        assert connection.request("POST", TARGET, BODY).status == 400
        assert connection.request("POST", TARGET, BODY, key).body == BODY


def test_calls_without_a_key_do_not_count_against_predictions(keyed_server):
    padding = {"padding": "x" * 3000}
    with contextlib.ExitStack() as stack:
        for _ in range(5):  # Together, their headers are larger than max_buffered_size.
            connection = stack.enter_context(Http2(keyed_server.ports.inference))
            for _ in range(250):
                connection.open("POST", PREDICTIONS, {**GRPC, **padding})
            connection.round_trip()
        keyed = keyed_server.inference.with_key(keyed_server.key("inference"))
        assert keyed.post(TARGET, BODY).body == BODY


@pytest.mark.parametrize("sent", [1, 40 * KIB])
def test_stalled_bodies_give_up_the_shared_memory(site, sent):
    site.add_model("echo", handlers.ECHO)
    site.add_model("measure", MEASURES_SHARED_MEMORY)
    server = site.torchserve("--models", "all")
    before = server.predict("measure", b"-").ok()
    with contextlib.ExitStack() as stack:
        uploads = [begin_http1(stack, server, sent) for _ in range(64)]  # There are 64 MiB.
        wait_until(lambda: server.metric("flambeau_buffered_bytes") >= 64 * sent, "the bytes")
        wait_until(
            lambda: server.predict("measure", BODY).ok() > before + SIZE // 2,
            "a body in shared memory",
            timeout_s=20,
        )
        for finish in uploads:
            assert finish() == BODY
