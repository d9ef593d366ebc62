"""The retries of a failed batch hold up nobody for long, and show no client another's error."""

import signal

import pytest

from support import handlers
from support.processes import Process

FILES = {"gated.py": handlers.GATED}
# A batch leaves only when it is full.
WHEN_FULL = {"maxBatchDelay": 600_000}

ASYNC = """
import asyncio, concurrent.futures, gated

threads = concurrent.futures.ThreadPoolExecutor(32)

async def handle(data, context):
    return await asyncio.get_running_loop().run_in_executor(threads, gated.handle, data, context)
"""

# Spells each body, a letter a step, and raises at a "!". The gate sees what is left of each. With
# `forgets`, it frees the state of a request that is missing from a step.
SPELLER = """
import gated

left = {}

def handle(data, context):
    if data is None:
        return
    ids = list(context.request_ids.values())
    for id in left.keys() - ids if context.model_yaml_config["forgets"] else ():
        del left[id]
    left.update((id, row["body"]) for id, row in zip(ids, data) if id not in left)
    gated.handle([{"body": left[id]} for id in ids], context)
    if any(left[id].startswith(b"!") for id in ids):
        raise ValueError("as asked")
    context.stopping_criteria = [lambda _, id=id: not left[id] for id in ids]
    return [chr(left[id].pop(0)) for id in ids]
"""

# A body "STATUS TEXT" makes the handler raise with that status and text.
REFUSER = """
from ts.utils.util import PredictionException

def handle(data, context):
    for row in data or ():
        status, _, text = row["body"].decode().partition(" ")
        if text:
            raise PredictionException(text, int(status))
    return data and [row["body"] for row in data]
"""


def test_after_a_death_async_retries_are_alone_for_a_while_and_then_run_together(site):
    gate = site.gate()
    config = {"asyncCommunication": True, "responseTimeout": 3, **gate.config}
    site.add_model("model", ASYNC, config=config, files=FILES)
    server = site.torchserve("--models", "all")
    bodies = [f"old-{number}" for number in range(8)]
    replies = [server.begin_predict("model", body.encode()) for body in bodies]
    (pid,) = {gate.next_batch().pid for _ in bodies}
    Process.of(pid).send(signal.SIGKILL)

    first = gate.next_batch()
    replies.append(server.begin_predict("model", b"new"))
    # The first retry is still running, and nothing has failed, when all the others have begun.
    others = [gate.next_batch() for _ in bodies]
    assert not any(reply.done() for reply in replies)
    assert {batch.pid for batch in others} == {first.pid}
    gate.open()
    assert [reply.result().text for reply in replies] == [*bodies, "new"]


@pytest.mark.parametrize(("culprit", "forgets"), [(1, True), (3, False)])
def test_in_continuous_batching_a_mate_is_alone_for_one_step(site, culprit, forgets):
    gate = site.gate()
    config = {"continuousBatching": True, "batchSize": 4, "forgets": forgets, **WHEN_FULL}
    site.add_model("model", SPELLER, config={**config, **gate.config}, files=FILES)
    server = site.torchserve("--models", "all")
    mates = ["abcd", "efgh", "ijkl"]
    bodies = [*mates[:culprit], "!", *mates[culprit:]]
    replies = []
    for body in bodies:
        server.wait_for_queue("model", len(replies))
        replies.append(server.begin_predict("model", body.encode()))

    assert gate.pass_batch() == bodies
    assert [gate.pass_batch() for _ in bodies] == [[body] for body in bodies]
    assert len(gate.pass_batch()) == len(mates)
    gate.open()
    assert replies.pop(culprit).result().error()[0] == 503
    assert [reply.result().text for reply in replies] == mates


@pytest.fixture(scope="module")
def refusers(module_site):
    models = {
        "refused": {},
        "broken": {},
        "once": {"maxAttempts": 1},
        "sequences": {"sequenceBatching": True, "sequenceMaxIdleMSec": 1, "maxNumSequence": 9},
    }
    for name, config in models.items():
        module_site.add_model(name, REFUSER, config={"batchSize": 2, **WHEN_FULL, **config})
    return module_site.torchserve("--models", "all")


def send_pair(server, model, *bodies):
    pending = [server.begin_predict(model, body) for body in bodies]
    return [reply.result() for reply in pending]


def test_refused_inputs_do_not_stop_the_retries(refusers):
    for _ in range(10):
        replies = send_pair(refusers, "refused", b"400 Mine", b"422 Yours")
        assert [reply.error()[::2] for reply in replies] == [(400, "Mine"), (422, "Yours")]
    bad, good = send_pair(refusers, "refused", b"400 Mine", b"good")
    assert (bad.status, good.text) == (400, "good")


def test_while_retries_are_paused_no_client_sees_anothers_message(refusers):
    for _ in range(6):
        send_pair(refusers, "broken", b"500 Secret", b"500 Secret")
    _, mate = send_pair(refusers, "broken", b"500 Secret", b"good")
    assert "Secret" not in mate.text
    bad, good = send_pair(refusers, "broken", b"400 Mine", b"good")
    assert (bad.error()[::2], good.text) == ((400, "Mine"), "good")


@pytest.mark.parametrize("model", ["once", "sequences"])
def test_a_request_that_cannot_run_again_gets_neither_anothers_message_nor_its_4xx(refusers, model):
    for reply in send_pair(refusers, model, b"404 Secret", b"good"):
        assert reply.error()[::2] == (503, "Prediction failed")
        assert reply.json()["detail"] == "PredictionException"
