"""A client that leaves, stalls or reads slowly costs the others nothing."""

import contextlib
import json
import socket
import struct

import pytest

from support import handlers, wait_until
from support.raw import encode_request

ANSWER_BYTES = 6_000_000
LARGE_ANSWER = encode_request(
    "POST", "/predictions/scripted", json.dumps({"size": ANSWER_BYTES}).encode()
)


def start_gated(site, **config):
    gate = site.gate()
    site.add_model("gated", handlers.GATED, config={**gate.config, **config})
    return site.torchserve("--models", "all"), gate


def start_scripted(site, **properties):
    site.add_model("scripted", handlers.SCRIPTED)
    return site.torchserve("--models", "all", properties=properties)


def connect_slow_reader(server):
    """The kernel then takes only part of a large answer off the server's hands."""
    connection = server.connect()
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 256 * 1024)
    return connection


def wait_for_unsent_answer(server):
    wait_until(lambda: server.metric("flambeau_buffered_bytes") > ANSWER_BYTES, "a held answer")


@pytest.mark.parametrize("reset", [False, True])
def test_leaving_a_running_batch_does_not_disturb_its_other_members(site, reset):
    server, gate = start_gated(site, batchSize=2, maxBatchDelay=600_000)
    with server.connect() as leaver:
        leaver.send(encode_request("POST", "/predictions/gated", b"leaves"))
        server.wait_for_queue("gated", 1)
        stayer = server.begin_predict("gated", b"stays")
        batch = gate.next_batch()
        leaver.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    wait_until(lambda: server.metric("flambeau_failures_total", cause="client_left"), "the leave")
    batch.release()
    assert stayer.result().text == "stays"


def test_the_client_timeout_answers_running_and_queued_requests(site):
    server, gate = start_gated(site, clientTimeoutInMills=1000)
    with server.connect() as connection:
        connection.send(encode_request("POST", "/predictions/gated", b"running"))
        batch = gate.next_batch()
        for reply in (server.predict("gated", b"queued"), connection.read_reply()):
            assert reply.error() == (504, "RequestTimeoutException", "Request timed out.")
            assert "clientTimeoutInMills (1000 ms)" in reply.json()["detail"]

        # The late answer goes to nobody, and the queued request never runs.
        batch.release()
        connection.send(encode_request("POST", "/predictions/gated", b"next"))
        assert gate.pass_batch() == ["next"]
        assert connection.read_reply().text == "next"


def test_a_client_that_does_not_read_holds_one_answer_and_loses_none(site):
    server = start_scripted(site)
    with connect_slow_reader(server) as connection:
        connection.send(LARGE_ANSWER * 10)
        wait_for_unsent_answer(server)
        for _ in range(10):
            assert server.predict("scripted", b"{}").text == "ok"
        assert server.metric("flambeau_buffered_bytes") < 2 * ANSWER_BYTES
        assert [len(connection.read_reply().body) for _ in range(10)] == [ANSWER_BYTES] * 10


def test_a_client_that_only_sends_is_no_longer_read(site):
    server, gate = start_gated(site)
    with server.connect() as connection:
        connection.send(encode_request("POST", "/predictions/gated", b"held"))
        gate.next_batch()
        connection.socket.settimeout(0.3)
        flood = encode_request("GET", "/ping") * 20_000
        with pytest.raises(TimeoutError):
            for _ in range(200):  # 200 MB, of which the kernel holds a few.
                connection.send(flood)


def test_a_reader_that_stalls_is_dropped_and_its_answer_freed(site):
    server = start_scripted(site, connection_stall_timeout=1)
    with connect_slow_reader(server) as connection:
        connection.send(LARGE_ANSWER)
        connection.socket.recv(1, socket.MSG_PEEK)
        wait_until(lambda: server.metric("flambeau_buffered_bytes") < ANSWER_BYTES, "the drop")
        with contextlib.suppress(ConnectionResetError):
            assert len(connection.read_to_end()) < ANSWER_BYTES


def test_unsent_answers_count_against_the_buffer_limit(site):
    server = start_scripted(site, max_request_size=1000, max_buffered_size=ANSWER_BYTES // 2)
    with connect_slow_reader(server) as connection:
        connection.send(LARGE_ANSWER)
        wait_for_unsent_answer(server)
        assert "max_buffered_size" in server.predict("scripted", b"{}").error()[2]
        described = server.management.get("/models/scripted?customized=true")
        assert "max_buffered_size" not in described.text
        assert len(connection.read_reply().body) == ANSWER_BYTES
    assert server.predict("scripted", b"{}").text == "ok"
