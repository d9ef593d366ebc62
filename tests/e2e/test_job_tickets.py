"""With job tickets, a request is refused unless a worker is free for it."""

from support import handlers
from support.manual import batching_example


def test_a_request_never_waits_for_a_busy_worker(site):
    gate = site.gate()
    config = {**batching_example("Job tickets")[1], "minWorkers": 2, "maxWorkers": 2, **gate.config}
    site.add_model("model", handlers.GATED, config=config)
    server = site.torchserve("--models", "model.mar")
    server.wait_for_workers("model", 2)
    assert server.describe("model")["useJobTicket"] is True

    held = [(server.begin_predict("model", body), gate.next_batch()) for body in (b"a", b"b")]
    assert server.predict("model", b"c").error()[:2] == (503, "ServiceUnavailableException")

    held[0][1].release()
    assert held[0][0].result().text == "a"
    admitted = server.begin_predict("model", b"d")
    assert gate.pass_batch() == ["d"]
    held[1][1].release()
    assert (admitted.result().text, held[1][0].result().text) == ("d", "b")
