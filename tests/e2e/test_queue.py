"""Each model has a bounded, first-in first-out queue that its workers share."""

import pytest

from support import handlers, wait_until
from support.raw import encode_request

CANNOT_SERVE = 'Model "gated" cannot serve the request'


@pytest.fixture
def gate(site):
    return site.gate()


def start(site, gate, properties=None, **config):
    site.add_model("gated", handlers.GATED, config={**gate.config, **config})
    site.add_model("echo", handlers.ECHO)
    return site.torchserve("--models", "all", properties=properties)


def occupy_worker(server, gate):
    reply = server.begin_predict("gated", b"running")
    return reply, gate.next_batch()


def test_a_full_queue_refuses_more_and_loses_nothing(site, gate):
    server = start(site, gate, {"job_queue_size": 3})
    first, running = occupy_worker(server, gate)
    queued = []
    for body in (b"a", b"b", b"c"):
        queued.append(server.begin_predict("gated", body))
        server.wait_for_queue("gated", len(queued))
    assert server.describe("gated")["jobQueueStatus"]["remainingCapacity"] == 0

    refusal = server.predict("gated", b"refused")
    assert refusal.error()[:2] == (503, "ServiceUnavailableException")
    assert "job_queue_size" in refusal.json()["detail"]
    assert refusal.headers["retry-after"].isdigit()
    assert server.predict("echo", b"another model").status == 200

    running.release()
    assert [gate.pass_batch() for _ in queued] == [["a"], ["b"], ["c"]]
    assert [reply.result().text for reply in (first, *queued)] == ["running", "a", "b", "c"]
    gate.open()
    assert server.predict("gated", b"accepted again").status == 200


def test_a_model_may_set_its_own_queue_size(site, gate):
    server = start(site, gate, {"job_queue_size": 50}, jobQueueSize=1)
    occupy_worker(server, gate)
    server.begin_predict("gated", b"queued")
    server.wait_for_queue("gated", 1)
    refusal = server.inference.post("/v2/models/gated/infer", b"refused")
    assert (refusal.status, "has no worker" in refusal.json()["message"]) == (503, True)
    assert refusal.json()["error"] == f"{CANNOT_SERVE}: the queue is full; jobQueueSize is 1."
    assert server.describe("echo")["jobQueueStatus"]["remainingCapacity"] == 50


def test_flambeau_serve_says_first_that_the_queue_is_full(site, gate):
    archive = site.add_model("gated", handlers.GATED, config=gate.config)
    server = site.serve(archive, "--disable-token-auth", "--job-queue-size=1")
    occupy_worker(server, gate)
    server.begin_predict("gated", b"queued")
    server.wait_for_queue("gated", 1)
    message = server.predict("gated", b"refused").error()[2]
    assert message == f"{CANNOT_SERVE}: the queue is full; job_queue_size is 1."


def test_workers_run_at_once_and_the_first_free_one_takes_the_next_request(site, gate):
    server = start(site, gate, minWorkers=3, maxWorkers=3)
    replies, batches = zip(*(occupy_worker(server, gate) for _ in range(3)), strict=True)
    assert {batch.pid for batch in batches} == set(server.wait_for_workers("gated", 3))

    waiting = server.begin_predict("gated", b"waiting")
    server.wait_for_queue("gated", 1)
    batches[1].release()
    assert gate.next_batch().pid == batches[1].pid
    gate.open()
    assert [reply.result().status for reply in (*replies, waiting)] == [200] * 4


def test_a_queued_request_whose_client_left_never_runs(site, gate):
    server = start(site, gate)
    _, running = occupy_worker(server, gate)
    with server.connect() as connection:
        connection.send(encode_request("POST", "/predictions/gated", b"abandoned"))
        server.wait_for_queue("gated", 1)
    server.wait_for_queue("gated", 0)

    wanted = server.begin_predict("gated", b"wanted")
    running.release()
    assert gate.pass_batch() == ["wanted"]
    assert wanted.result().text == "wanted"


def accept_five(server, gate):
    running, _ = occupy_worker(server, gate)
    queued = [server.begin_predict("gated", b"queued") for _ in range(4)]
    server.wait_for_queue("gated", 4)
    return [running, *queued]


def test_unregistering_finishes_what_was_accepted(site, gate):
    server = start(site, gate)
    accepted = accept_five(server, gate)
    removal = server.management.begin("DELETE", "/models/gated")
    wait_until(lambda: server.model_names() == ["echo"], "the model to be unlisted")
    assert server.predict("gated").status == 404

    gate.open()
    assert [reply.result().status for reply in accepted] == [200] * 5
    assert removal.result().status == 200


def test_scaling_to_zero_finishes_what_was_accepted(site, gate):
    server = start(site, gate)
    accepted = accept_five(server, gate)
    assert server.management.put("/models/gated?min_worker=0").status == 202

    gate.open()
    assert [reply.result().status for reply in accepted] == [200] * 5
    server.wait_for_workers("gated", 0)
    assert server.predict("gated").status == 503
