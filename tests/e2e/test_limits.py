"""Each limit refuses what is above it by name.

Those on a body's size are in test_http.py, and max_connections is in test_crowded_ports.py.
"""

import contextlib
import resource
import select
import signal

import pytest

from support import RawConnection, handlers, multipart, wait_until
from support.raw import encode_request

POST = b"POST /predictions/mirror HTTP/1.1\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
URLENCODED = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("mirror", handlers.MIRROR)
    return module_site.torchserve("--models", "all")


def start(site, **properties):
    site.add_model("echo", handlers.ECHO)
    return site.torchserve("--models", "all", properties=properties)


HEADS = {
    "the request line is above the limit of 16 KiB": b"GET /" + b"x" * 16_384,
    "the headers are above the limit of 64 KiB": POST + b"A: " + b"x" * 65_536,
    "chunk extensions and trailers are above the limit of 64 KiB": (
        CHUNKED + b"0\r\nA: " + b"x" * 65_536
    ),
}


@pytest.mark.parametrize("words", HEADS)
def test_too_much_framing_is_refused_before_it_ends(server, words):
    with server.connect() as connection:
        connection.send(HEADS[words])
        reply = connection.read_reply()
    assert reply.status == 400
    assert words in reply.json()["detail"]


def urlencoded(count):
    return "&".join(f"f{number}=" for number in range(count)).encode(), URLENCODED


def parts(count):
    body, headers = multipart(("f", b""))
    part, dashes, end = body.rpartition(b"\r\n--")
    return b"\r\n".join(
        part.replace(b'"f"', b"f%d" % n) for n in range(count)
    ) + dashes + end, headers


@pytest.mark.parametrize("form", [urlencoded, parts])
def test_a_form_may_have_ten_thousand_fields(server, form):
    assert len(server.predict("mirror", *form(10_000)).ok()["parameters"]) == 10_000
    assert "limit of 10000 fields" in server.predict("mirror", *form(10_001)).error()[2]


def test_a_parts_headers_and_the_boundary_are_limited(server):
    reply = server.predict("mirror", *multipart(("n" * 16_384, b"")))
    assert "headers are above the limit of 16 KiB" in reply.error()[2]
    headers = {"Content-Type": f"multipart/form-data; boundary={'b' * 201}"}
    assert "limit of 200 bytes" in server.predict("mirror", b"", headers).error()[2]


def alias_bomb():
    levels = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(9))
    return "\n".join(["a0: &a0 x", *levels])


DOCUMENTS = {
    "deep_json": ("MAR-INF/MANIFEST.json", "[" * 100_000, "limit of 64 levels"),
    "large_json": ("MAR-INF/MANIFEST.json", "{}" + " " * 2**20, "1048576 bytes"),
    "deep_yaml": ("model-config.yaml", "a: " + "[" * 100_000, "limit of 64 levels"),
    "deep_aliases": (
        "model-config.yaml",
        f"a: &a {'[' * 40}{']' * 40}\nb: {'[' * 40}*a{']' * 40}",
        "limit of 64 levels",
    ),
    "alias_bomb": ("model-config.yaml", alias_bomb(), "limit of 1000000 values"),
    "large_yaml": ("model-config.yaml", "#" * (4 * 2**20 + 1), "4194304 bytes"),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_models_json_and_yaml_are_limited(module_site, server, name):
    file, text, words = DOCUMENTS[name]
    module_site.add_model(name, handlers.ECHO, config={}, files={file: text})
    reply = server.management.post(f"/models?url={name}.mar")
    assert reply.status == 400
    assert words in reply.text


def test_a_body_that_finds_no_room_is_refused_before_it_is_sent(site):
    server = start(site, max_request_size=100_000, max_buffered_size=250_000)
    body = bytes(100_000)
    request = encode_request("POST", "/predictions/echo", body, {"Expect": "100-continue"})
    with server.connect() as first, server.connect() as second, server.connect() as third:
        for connection in (first, second):
            connection.send(request.removesuffix(body))
            assert connection.read_reply().status == 100
            connection.send(body[:-1])
        wait_until(lambda: server.metric("flambeau_buffered_bytes") > 199_000, "both bodies")
        third.send(request.removesuffix(body))
        status, _, message = third.read_reply().error()
        assert (status, "max_buffered_size" in message) == (503, True)
        assert server.predict("echo", b"small").body == b"small"
        first.send(body[-1:])
        assert first.read_reply().body == body
        assert server.predict("echo", body).body == body


def test_silent_and_dribbling_clients_are_timed_out_but_waiting_ones_are_not(site):
    gate = site.gate()
    site.add_model("gated", handlers.GATED, config=gate.config)
    server = start(site, connection_idle_timeout=1, connection_stall_timeout=1)
    waiting = server.begin_predict("gated", b"patient")
    batch = gate.next_batch()
    with server.connect() as idle, server.connect() as body, server.connect() as head:
        body.send(encode_request("POST", "/predictions/echo", b"1234")[:-2])
        head.send(b"GET /ping HTTP/1.1\r\nA: ")

        def dribble():
            head.send(b"x")
            return select.select([head.socket], [], [], 0)[0]

        wait_until(dribble, "the dribbling client's answer")
        for connection in (head, body):
            status, _, message = connection.read_reply().error()
            assert (status, "connection_stall_timeout (1 s)" in message) == (408, True)
        assert idle.read_to_end() == b""
    batch.release()
    assert waiting.result().text == "patient"


def test_running_out_of_descriptors_is_survived(site):
    server = start(site)
    (worker,) = server.process.descendants()
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    with server.connect() as old, RawConnection(server.management.port) as operator:
        assert old.request("GET", "/ping").status == 200
        assert operator.request("GET", "/models").status == 200
        with contextlib.ExitStack() as crowd:
            scarce = (server.process.descriptor_count() + 5, limits[1])
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, scarce)
            crowd.callback(resource.prlimit, server.process.pid, resource.RLIMIT_NOFILE, limits)
            *_, last = [crowd.enter_context(server.connect()) for _ in range(30)]
            assert last.read_to_end() == b""
            assert old.request("POST", "/predictions/echo", b"still").body == b"still"
            reply = operator.request("POST", "/models?url=echo.mar&model_name=other")
            assert "Too many open files" in reply.text

            # Its own four descriptors are not enough to start another.
            worker.send(signal.SIGKILL)
            wait_until(
                lambda: "too many open files" in operator.request("GET", "/models/echo").text,
                "a restart to fail",
            )
    server.wait_for_workers("echo", 1)
    assert server.predict("echo", b"again").body == b"again"
