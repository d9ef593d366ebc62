"""Requests join and leave a running batch between its steps."""

import pytest

from support import handlers
from support.streams import Stream, StreamCut

# Spells each body, a letter a step. The gate sees what is left of each.
HANDLER = """
import os, gated

left = {}

def handle(data, context):
    if data is None:
        return
    ids = list(context.request_ids.values())
    left.update((id, row["body"]) for id, row in zip(ids, data) if row)
    gated.handle([{"body": left[id]} for id in ids], context)
    letters = [chr(left[id].pop(0)) for id in ids]
    if "!" in letters:
        raise ValueError("as asked")
    if "#" in letters:
        os._exit(3)
    context.stopping_criteria = [lambda _, id=id: not left[id] for id in ids]
    return letters
"""


@pytest.fixture
def gate(site):
    return site.gate()


@pytest.fixture
def server(site, gate):
    config = {"continuousBatching": True, "batchSize": 2, **gate.config}
    site.add_model("model", HANDLER, config=config, files={"gated.py": handlers.GATED})
    return site.torchserve("--models", "model.mar")


def test_a_free_place_is_filled_at_the_next_step(server, gate):
    with Stream(server, "model", b"abcd") as first:
        step = gate.next_batch()
        second = server.begin_predict("model", b"xy")
        server.wait_for_queue("model", 1)
        with Stream(server, "model", b"1") as third:
            server.wait_for_queue("model", 2)
            step.release()
            assert next(first) == b"a"
            steps = [gate.pass_batch() for _ in range(3)]
            assert steps == [["bcd", "xy"], ["cd", "y"], ["d", "1"]]
            assert (list(first), list(third)) == ([b"b", b"c", b"d"], [b"1"])
    assert second.result().body == b"xy"


def test_a_client_that_leaves_frees_its_place(server, gate):
    with Stream(server, "model", b"a" * 10_000) as leaver:
        gate.pass_batch()
        assert next(leaver) == b"a"
    stayer = server.begin_predict("model", b"b" * 500)
    while (step := gate.pass_batch())[0].startswith("a"):
        assert step[-1] != "b", "the leaver outlasted the stayer"
    gate.open()
    assert stayer.result().body == b"b" * 500


@pytest.mark.parametrize("fault", [b"!", b"#"], ids=["error", "crash"])
def test_a_failed_step_cuts_its_streams_and_the_model_goes_on(server, gate, fault):
    gate.open()
    with Stream(server, "model", b"a%bc" % fault) as stream:
        assert next(stream) == b"a"
        with pytest.raises(StreamCut):
            next(stream)
    assert server.predict("model", b"next").body == b"next"
