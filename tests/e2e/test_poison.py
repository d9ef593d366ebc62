"""An input that breaks the handler fails alone, and its batch mates get their own answers."""

import pytest

from support import handlers

# A batch leaves only when it is full.
BATCHES_OF_THREE = {"batchSize": 3, "maxBatchDelay": 600_000}

# The fault, the culprit's status and detail, and whether the whole batch has to run again.
POISONS = [
    ("raise", 503, "ZeroDivisionError", True),
    ("wrong-length", 503, "returned 0 results for a batch of 1", True),
    ("wrong-type", 503, "returned str instead of a list", True),
    ("exit", 500, "exited with status 3", True),
    ("segfault", 500, "SIGSEGV", True),
    ("sigkill", 507, "SIGKILL", True),
    ("garbage", 500, "broke the protocol", True),
    ("unserialisable", 503, "TypeError", False),
    ("oversized", 500, "max_response_size", False),
]


@pytest.fixture(scope="module")
def journal(module_site):
    return module_site.journal()


@pytest.fixture(scope="module")
def server(module_site, journal):
    models = {"plain": {}, "impatient": {"responseTimeout": 2}, "once": {"maxAttempts": 1}}
    for name, config in models.items():
        config = {**config, **BATCHES_OF_THREE, **journal.config}
        module_site.add_model(name, handlers.FAULTY, config=config)
    return module_site.torchserve("--models", "all")


def send_batch(server, model, name, fault):
    """Returns the replies to a mate, to the culprit and to another mate, queued in that order."""
    replies = []
    for body in (f"{name}-a", f"{name}-b {fault}", f"{name}-c"):
        server.wait_for_queue(model, len(replies))
        replies.append(server.begin_predict(model, body.encode()))
    return [reply.result() for reply in replies]


@pytest.mark.parametrize(("fault", "status", "detail", "runs_again"), POISONS)
def test_a_poison_input_fails_alone(server, journal, fault, status, detail, runs_again):
    before, culprit, after = send_batch(server, "plain", fault, fault)
    assert (before.text, after.text) == (f"{fault}-a", f"{fault}-c")
    assert culprit.error()[0] == status
    assert detail in culprit.json()["detail"]
    tags = [f"{fault}-{letter}" for letter in "abc"]
    for tag in tags:
        assert journal.batches_of(tag) == ([tags, [tag]] if runs_again else [tags])


def test_an_input_that_hangs_leaves_time_for_its_mates(server):
    before, culprit, after = send_batch(server, "impatient", "hang", "hang")
    assert (before.text, after.text) == ("hang-a", "hang-c")
    assert "responseTimeout" in culprit.json()["detail"]
    assert server.metric("flambeau_retries_total", cause="response_timeout") == 3


def test_with_one_attempt_the_batch_fails_together_and_nothing_runs_twice(server, journal):
    replies = send_batch(server, "once", "once", "raise")
    assert [reply.status for reply in replies] == [503] * 3
    assert journal.batches_of("once-a") == [["once-a", "once-b", "once-c"]]
