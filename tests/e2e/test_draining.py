"""Scaling, changing versions and stopping finish accepted work, or answer it at a deadline."""

import signal

import pytest

from support import handlers, wait_until
from support.raw import encode_request

# Starts a process of its own, as a handler with a data loader or a helper program does.
PARENT = f"""
import subprocess
subprocess.Popen(["sleep", "600"])
{handlers.GATED}
"""


@pytest.fixture
def gate(site):
    return site.gate()


def start(site, gate, properties=None, handler=handlers.GATED, **config):
    site.add_model("gated", handler, config={**gate.config, **config})
    return site.torchserve("--models", "gated.mar", properties=properties)


def accept_two(server, gate):
    running = server.begin_predict("gated", b"running")
    gate.next_batch()
    queued = server.begin_predict("gated", b"queued")
    server.wait_for_queue("gated", 1)
    return running, queued


def occupy_workers(server, gate, count):
    replies = [server.begin_predict("gated", b"%d" % number) for number in range(count)]
    return replies, [gate.next_batch() for _ in replies]


def test_scaling_down_lets_busy_workers_finish(site, gate):
    server = start(site, gate, minWorkers=3, maxWorkers=3)
    replies, _ = occupy_workers(server, gate, 3)
    assert server.management.put("/models/gated?min_worker=1&max_worker=1").status == 202
    assert server.metric("flambeau_workers", state="stopping") == 2

    gate.open()
    assert [reply.result().text for reply in replies] == ["0", "1", "2"]
    server.wait_for_workers("gated", 1)
    assert server.metric("flambeau_retries_total") == 0


def test_a_worker_that_outstays_the_deadline_hands_its_request_on(site, gate):
    server = start(site, gate, {"unregister_model_timeout": 0}, minWorkers=2, maxWorkers=2)
    replies, _ = occupy_workers(server, gate, 2)
    server.management.put("/models/gated?min_worker=1&max_worker=1&synchronous=true").ok()
    gate.open()
    assert [reply.result().text for reply in replies] == ["0", "1"]
    assert server.metric("flambeau_retries_total") == 1


def test_a_new_worker_takes_what_is_already_queued(site, gate):
    server = start(site, gate)
    running, queued = accept_two(server, gate)
    assert server.management.put("/models/gated?min_worker=2").status == 202
    assert gate.pass_batch() == ["queued"]
    assert queued.result().text == "queued"
    assert not running.done()


def test_an_old_version_finishes_its_work_while_the_new_one_serves(site, gate):
    server = start(site, gate)
    accepted = accept_two(server, gate)
    site.add_model("next", handlers.MIRROR, name="gated", version="2.0")
    server.management.post("/models?url=next.mar&initial_workers=1").ok()
    server.management.put("/models/gated/2.0/set-default").ok()
    removal = server.management.begin("DELETE", "/models/gated/1.0")
    wait_until(lambda: server.management.get("/models/gated/1.0").status == 404, "the removal")
    assert server.predict("gated").ok()["version"] == "2.0"
    assert not removal.done()

    gate.open()
    assert [reply.result().text for reply in accepted] == ["running", "queued"]
    assert removal.result().status == 200


@pytest.mark.parametrize(
    ("method", "query"), [("DELETE", ""), ("PUT", "?min_worker=0&synchronous=true")]
)
def test_work_that_outlasts_a_models_deadline_is_answered(site, gate, method, query):
    server = start(site, gate, {"unregister_model_timeout": 1})
    accepted = accept_two(server, gate)
    server.management.request(method, f"/models/gated{query}").ok()
    for reply in accepted:
        assert reply.result().status == 503
        assert "unregister_model_timeout" in reply.result().json()["detail"]


def test_work_that_outlasts_the_grace_period_is_answered_and_nothing_is_left(site, gate):
    server = start(site, gate, {"shutdown_timeout": 1}, PARENT)
    accepted = accept_two(server, gate)
    server.send_signal(signal.SIGTERM)
    for reply in accepted:
        assert reply.result().status == 503
        assert "shutdown_timeout" in reply.result().json()["detail"]
    assert server.wait() == 0
    assert list(site.temp.iterdir()) == []


def test_a_worker_that_dies_during_the_drain_still_loses_nothing(site, gate):
    server = start(site, gate, {"shutdown_timeout": 600})
    accepted = accept_two(server, gate)
    (worker,) = server.process.descendants()
    server.send_signal(signal.SIGTERM)
    wait_until(lambda: server.inference.get("/v2/health/ready").status == 503, "the drain")
    assert server.predict("gated").error()[::2] == (503, "The server is shutting down.")

    worker.send(signal.SIGKILL)
    assert [gate.pass_batch(), gate.pass_batch()] == [["running"], ["queued"]]
    assert [reply.result().text for reply in accepted] == ["running", "queued"]
    assert server.wait() == 0


def test_ctrl_c_cuts_the_drain_short(site, gate):
    server = start(site, gate, {"shutdown_timeout": 600})
    accepted = accept_two(server, gate)
    server.send_signal(signal.SIGTERM)
    wait_until(lambda: server.inference.get("/v2/health/ready").status == 503, "the drain")
    server.send_signal(signal.SIGINT)
    assert [reply.result().status for reply in accepted] == [503, 503]
    assert server.wait() == 0


def test_idle_and_half_sent_connections_do_not_hold_the_exit(site, gate):
    server = start(site, gate, {"shutdown_timeout": 600})
    with server.connect() as idle, server.connect() as uploading:
        assert idle.request("GET", "/ping").status == 200
        request = encode_request("POST", "/predictions/gated", b"x", {"Expect": "100-continue"})
        uploading.send(request[:-1])
        assert uploading.read_reply().status == 100
        server.send_signal(signal.SIGTERM)
        assert uploading.read_reply().error()[::2] == (503, "The server is shutting down.")
        assert idle.read_to_end() == b""
        assert server.wait() == 0


def test_a_workers_children_die_with_it(site, gate):
    server = start(site, gate, handler=PARENT)
    worker, child = server.process.descendants()
    worker.send(signal.SIGKILL)
    wait_until(lambda: not child.is_running(), "the worker's child to die")


def test_after_kill_9_no_process_survives_and_the_next_start_clears_the_files(site, gate):
    server = start(site, gate, handler=PARENT, minWorkers=2, maxWorkers=2)
    server.wait_for_workers("gated", 2)
    occupy_workers(server, gate, 1)
    assert len(server.process.descendants()) == 4
    server.send_signal(signal.SIGKILL)
    assert server.wait() == -signal.SIGKILL  # Fails if any of the four is still running.
    left = [path for path in site.temp.iterdir() if path.is_dir()]
    assert left

    site.torchserve()
    assert not any(path.exists() for path in left)
