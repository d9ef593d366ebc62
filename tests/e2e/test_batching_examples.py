"""The examples in docs/batching.md work as they are printed."""

import pytest

from support.manual import batching_example
from support.streams import Stream

SECTIONS = {
    "dynamic": "Dynamic batching",
    "stream": "Streaming",
    "continuous": "Continuous batching",
    "sequence": "Sequence batching",
    "async": "Async handlers",
    "micro": "Micro-batching",
}


@pytest.fixture(scope="module")
def server(module_site):
    for name, heading in SECTIONS.items():
        handler, config = batching_example(heading)
        module_site.add_model(name, handler, config=config)
    handler, config = batching_example(SECTIONS["micro"])
    module_site.add_model("full", handler, config={**config, "maxBatchDelay": 3_600_000})
    return module_site.torchserve("--models", "all")


def ask_at_once(server, model, bodies):
    futures = [server.begin_predict(model, str(body).encode()) for body in bodies]
    return [future.result().text for future in futures]


def test_dynamic_batching(server):
    assert ask_at_once(server, "dynamic", "abcdef") == list("ABCDEF")


def test_streaming(server):
    with Stream(server, "stream") as stream:
        assert list(stream) == [b"3 ", b"2 ", b"1 ", b"go"]


def test_continuous_batching(server):
    expected = ["".join(f"{n} " for n in range(start, -1, -1)) for start in range(0, 60, 3)]
    assert ask_at_once(server, "continuous", range(0, 60, 3)) == expected


def test_sequence_batching(server):
    header = "ts_request_sequence_id"
    sequence = server.predict("sequence", b"2").headers[header]
    assert server.predict("sequence", b"10").ok() == 10
    assert server.predict("sequence", b"3", {header: sequence}).ok() == 5


def test_async_handlers(server):
    with Stream(server, "async", b"3600"):
        assert ask_at_once(server, "async", [0.01] * 20) == ["awake"] * 20


def test_micro_batching(server):
    assert server.predict("micro", b"7").ok() == 49


def test_an_error_in_one_slice_of_a_full_batch_fails_only_its_request(server):
    futures = [server.begin_predict("full", bytes([digit])) for digit in b"012x4567"]
    replies = [future.result() for future in futures]
    assert replies.pop(3).status == 503
    assert [reply.ok() for reply in replies] == [0, 1, 4, 16, 25, 36, 49]
