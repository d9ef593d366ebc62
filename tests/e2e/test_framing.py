"""Neither a client nor a handler can make one HTTP message be read as two."""

import json

import pytest

from support import handlers

POST = b"POST /predictions/scripted HTTP/1.1\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
NO_CHUNKS = b"\r\n0\r\n\r\n"
SMUGGLED = b"GET /ping HTTP/1.1\r\n\r\n"

AMBIGUOUS = {
    "chunks and then a length": POST + CHUNKED + b"Content-Length: 5\r\n" + NO_CHUNKS,
    "two equal lengths": POST + b"Content-Length: 0\r\nContent-Length: 0\r\n\r\n",
    "a list of lengths": POST + b"Content-Length: 0, 0\r\n\r\n",
    "a signed length": POST + b"Content-Length: +0\r\n\r\n",
    "a hexadecimal length": POST + b"Content-Length: 0x0\r\n\r\n",
    "an empty length": POST + b"Content-Length:\r\n\r\n",
    "a length that overflows": POST + b"Content-Length: 18446744073709551616\r\n\r\n",
    "chunked twice": POST + CHUNKED + CHUNKED + NO_CHUNKS,
    "another coding": POST + b"Transfer-Encoding: gzip, chunked\r\n" + NO_CHUNKS,
    "a near miss": POST + b"Transfer-Encoding: xchunked\r\n" + NO_CHUNKS,
    "an empty coding": POST + b"Transfer-Encoding:\r\nContent-Length: 0\r\n\r\n",
    "a blank in a name": POST + b"Transfer-Encoding : chunked\r\n" + NO_CHUNKS,
    "chunks in HTTP/1.0": POST.replace(b"1.1", b"1.0") + CHUNKED + NO_CHUNKS,
    "a folded header": POST + b"A: 1\r\n " + CHUNKED + b"\r\n",
    "a folded value": POST + b"Transfer-Encoding:\r\n chunked\r\n" + NO_CHUNKS,
    "a header with no name": POST + b": 1\r\n\r\n",
    "a bare LF after a header": POST + b"A: 1\n" + CHUNKED + NO_CHUNKS,
    "a bare LF after a chunk size": POST + CHUNKED + b"\r\n2\n{}" + NO_CHUNKS,
    "a bare LF in a chunk extension": POST + CHUNKED + b"\r\n2;a\nb\r\n{}" + NO_CHUNKS,
    "a chunk longer than its size": POST + CHUNKED + b"\r\n2\r\n{}xx0\r\n\r\n",
    "a chunk size that overflows": POST + CHUNKED + b"\r\n10000000000000000\r\n\r\n",
}

# Goes behind the worker's checks, as a native library that shares its process could.
FORGER = """
from flambeau.worker.results import ResultEncoder

EVIL = b"a\\r\\n\\r\\nHTTP/1.1 200 OK\\r\\nx-evil: 1"
ResultEncoder._head = lambda *_: (200, EVIL, b"x-value\\0%s\\0%s\\0name\\0" % (EVIL, EVIL))

def handle(data, context):
    if data is not None:
        context.set_response_status(200, "", 0)
        return ["forged"]
"""


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("scripted", handlers.SCRIPTED)
    module_site.add_model("forger", FORGER)
    return module_site.torchserve("--models", "all")


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_ambiguous_framing_is_refused_and_nothing_after_it_is_read(server, case):
    with server.connect() as connection:
        connection.send(AMBIGUOUS[case] + SMUGGLED)
        assert connection.read_reply().error()[::2] == (400, "Invalid HTTP message.")
        assert connection.read_to_end() == b""


def ask_and_ping(server, model, script):
    with server.connect() as connection:
        reply = connection.request("POST", f"/predictions/{model}", json.dumps(script).encode())
        assert connection.request("GET", "/ping").ok() == {"status": "Healthy"}
    assert "x-evil" not in reply.headers
    return reply


@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
def test_a_line_end_from_a_handler_cannot_split_the_response(server, end):
    evil = f"a{end}x-evil: 1"
    assert ask_and_ping(server, "scripted", {"status": 200, "reason": evil}).text == "ok"
    for script in ({"headers": {"a": evil}}, {"headers": {evil: "a"}}, {"content_type": evil}):
        assert ask_and_ping(server, "scripted", script).status == 503


def test_the_server_does_not_rely_on_the_worker_for_that(server):
    reply = ask_and_ping(server, "forger", {})
    assert reply.text == "forged"
    assert reply.reason == reply.headers["x-value"] == "a    HTTP/1.1 200 OK  x-evil: 1"
