"""Large bodies and answers pass through shared memory, and each still reaches only its owner."""

import contextlib
import hashlib
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until
from support.processes import Process
from support.raw import encode_request

KIB = 1024
MIB = 1024 * KIB
LIMITS = {"max_request_size": 32 * MIB, "max_response_size": 32 * MIB}
# Around each size at which a value takes another way.
SIZES = [
    size + step
    for size in (64 * KIB, 128 * KIB, MIB, 8 * MIB - 112, 16 * MIB)
    for step in (-1, 0, 1)
]
ECHO = "def handle(data, context): return data and [row['body'] for row in data]"
ASYNC_ECHO = "async " + ECHO
REMEMBERS = """
import hashlib

seen = []

def handle(data, context):
    seen.extend(hashlib.sha256(row["body"]).hexdigest() for row in data or [])
    return data and [seen]
"""
NAMES_A_SLOT = """
import os, struct

def handle(data, context):
    if data and data[0]["body"].isdigit():
        os.write(3, struct.pack("<QII", 0, 14, int(data[0]["body"])))
    return data and ["fine"]
"""


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def shared_bytes(server):
    return server.process.memory_bytes("RssShmem")


@pytest.mark.parametrize(
    ("handler", "config"),
    [(ECHO, {"minWorkers": 2, "batchSize": 3}), (ASYNC_ECHO, {"asyncCommunication": True})],
    ids=["batches", "async"],
)
def test_bodies_of_every_size_come_back_to_their_own_clients(site, handler, config):
    site.add_model("echo", handler, config=config)
    server = site.torchserve("--models", "all", properties=LIMITS)

    def comes_back(seed):
        body = noise(SIZES[seed % len(SIZES)], seed)
        return server.predict("echo", body).body == body

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(comes_back, range(4 * len(SIZES))))
    server.wait_for_empty_buffers()


def test_a_body_of_unknown_length_may_outgrow_its_shared_memory(site):
    site.add_model("echo", ECHO)
    server = site.torchserve("--models", "all")
    chunks = [noise(50_000, seed) for seed in range(40)]
    for count in (3, len(chunks)):
        with server.connect() as connection:
            connection.send(b"POST /predictions/echo HTTP/1.1\r\nHost: a\r\n")
            connection.send(b"Transfer-Encoding: chunked\r\n\r\n")
            for chunk in [*chunks[:count], b""]:
                connection.send(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            assert connection.read_reply().body == b"".join(chunks[:count])


@pytest.mark.parametrize("is_on", [True, False])
def test_unread_answers_outlive_their_worker_and_their_memory_is_returned(site, is_on):
    site.add_model("echo", ECHO)
    server = site.torchserve("--models", "all", properties={**LIMITS, "shared_memory": is_on})
    [pid] = server.wait_for_workers("echo", 1)
    bodies = [noise(8_000_000, seed) for seed in range(6)]  # More than the worker has slots for
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in bodies]
        for connection, body in zip(connections, bodies, strict=True):
            connection.send(encode_request("POST", "/predictions/echo", body))
            connection.socket.recv(1, socket.MSG_PEEK)
        assert (shared_bytes(server) > 8_000_000) == is_on
        Process.of(pid).send(signal.SIGKILL)
        assert server.predict("echo", bodies[0][::-1]).body == bodies[0][::-1]
        for connection, body in zip(connections[1:], bodies[1:], strict=True):
            assert connection.read_reply().body == body
        wait_until(lambda: shared_bytes(server) < 17 * MIB, "the other slots to be returned")
        assert connections[0].read_reply().body == bodies[0]
    wait_until(lambda: shared_bytes(server) < 9 * MIB, "the memory to be returned")


def test_a_body_is_kept_for_its_worker_after_its_client_has_left(site):
    site.add_model("slow", REMEMBERS)
    site.add_model("echo", ECHO)
    server = site.torchserve("--models", "all")
    worker = Process.of(*server.wait_for_workers("slow", 1))
    left, other = noise(MIB, 1), noise(MIB, 2)
    worker.send(signal.SIGSTOP)
    with server.connect() as connection:
        connection.send(encode_request("POST", "/predictions/slow", left))
        counted = 'ts_inference_requests_total{model_name="slow"'
        wait_until(lambda: counted in server.metrics.get("/metrics").text, "the request")
    wait_until(lambda: " 499 " in server.log("access_log.log"), "the request to end")
    assert server.predict("echo", other).body == other
    worker.send(signal.SIGCONT)
    assert server.predict("slow", b"-").ok()[0] == hashlib.sha256(left).hexdigest()


def test_a_default_timeout_for_pythons_sockets_does_not_affect_the_workers(site, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.setdefaulttimeout(30)")
    site.add_model("echo", ECHO, config={"maxAttempts": 1})
    server = site.torchserve("--models", "all", env={"PYTHONPATH": str(tmp_path)})
    for body in (b"small", noise(MIB)):
        assert server.predict("echo", body).body == body


@pytest.mark.parametrize("slot", [b"0", b"4", b"4294967295"])
def test_a_worker_that_names_an_empty_or_missing_slot_is_replaced(site, slot):
    site.add_model("model", NAMES_A_SLOT, config={"maxAttempts": 1})
    server = site.torchserve("--models", "all")
    assert server.predict("model", slot).status == 500
    server.wait_for_output("the worker broke the protocol")
    assert server.predict("model", b"-").text == "fine"
