"""The server's memory stays within the bound that docs/reliability.md states.

Under the sanitizers the same loads run, but the figures mean nothing and are not checked.
"""

import contextlib
import resource
import socket
import struct

import pytest

from support import handlers, wait_until
from support.ports import HOST
from support.raw import encode_request

KIB = 1024
MIB = 1024 * KIB
BASE_BYTES = 32 * MIB
IDLE_CONNECTION_BYTES = 2 * KIB
REQUEST_BYTES_MAX = 6_553_500
BUFFERED_BYTES_MAX = 1024 * MIB
IDLE_CLIENTS = 10_000
UPLOADERS = 200

MEASURE = """
def handle(data, context):
    return data and [len(row["body"]) for row in data]
"""


def assert_peak_below(server, bound):
    if not server.process.is_sanitized():
        peak = server.process.memory_bytes("VmHWM")
        print(f"peak {peak / MIB:.1f} MiB, bound {bound / MIB:.1f} MiB")
        assert peak < bound


@pytest.fixture
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < IDLE_CLIENTS + 2000:
        pytest.skip("the hard limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def open_idle_connection(server):
    connection = socket.create_connection((HOST, server.inference.port))
    # Closing then resets it, which does not keep its port taken for a minute.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return connection


@pytest.mark.usefixtures("many_descriptors")
def test_ten_thousand_idle_clients_and_two_hundred_full_bodies(site):
    site.add_model("measure", MEASURE)
    server = site.torchserve("--models", "all", properties={"job_queue_size": UPLOADERS})
    bound = BASE_BYTES + IDLE_CLIENTS * IDLE_CONNECTION_BYTES
    request = encode_request("POST", "/predictions/measure", bytes(REQUEST_BYTES_MAX))
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_CLIENTS // 100):
            for _ in range(100):
                stack.enter_context(open_idle_connection(server))
            assert server.inference.get("/ping").status == 200
        assert server.metric("flambeau_connections") > IDLE_CLIENTS
        assert_peak_below(server, bound)

        # Each keeps its last byte back, so that all of the bodies are in the server at once.
        uploaders = [stack.enter_context(server.connect()) for _ in range(UPLOADERS)]
        for connection in uploaders:
            connection.socket.sendall(memoryview(request)[:-1])
            assert server.inference.get("/ping").status == 200
        room = BUFFERED_BYTES_MAX // REQUEST_BYTES_MAX
        for connection in uploaders[room:]:
            assert "max_buffered_size" in connection.read_reply().error()[2]
        for connection in uploaders[:room]:
            connection.send(request[-1:])
        for connection in uploaders[:room]:
            assert server.inference.get("/ping").status == 200
            assert connection.read_reply().ok() == REQUEST_BYTES_MAX
        assert_peak_below(server, bound + BUFFERED_BYTES_MAX)
    wait_until(lambda: server.metric("flambeau_buffered_bytes") < MIB, "the bodies to be freed")


def test_memory_is_given_back_from_between_bodies_that_are_still_held(site):
    site.add_model("measure", MEASURE)
    server = site.torchserve("--models", "all")
    if server.process.is_sanitized():
        pytest.skip("the sanitizer has its own allocator")
    # From now on, glibc serves bodies of up to this size from its heap.
    server.predict("measure", bytes(REQUEST_BYTES_MAX)).ok()
    request = encode_request("POST", "/predictions/measure", bytes(3 * MIB))
    with contextlib.ExitStack() as stack:
        uploaders = [stack.enter_context(server.connect()) for _ in range(40)]
        for connection in uploaders:
            connection.send(request[:-1])
        wait_until(lambda: server.process.memory_bytes("RssAnon") > 115 * MIB, "the bodies")
        for connection in uploaders[::2]:
            connection.close()
        bound = BASE_BYTES + 20 * 3 * MIB
        wait_until(lambda: server.process.memory_bytes("RssAnon") < bound, "memory to fall")


def test_an_echo_holds_its_request_and_its_answer_and_no_copy(site):
    site.add_model("echo", handlers.ECHO)
    limits = {"max_request_size": 100 * MIB, "max_response_size": 100 * MIB}
    server = site.torchserve("--models", "all", properties=limits)
    for size in (MIB, 10 * MIB, 100 * MIB):
        assert len(server.predict("echo", bytes(size)).body) == size
        assert_peak_below(server, BASE_BYTES + 2 * size)
