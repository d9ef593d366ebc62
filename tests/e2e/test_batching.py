"""Batches form as configured, and every request in one gets its own answer."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import handlers

# So long that a batch which leaves can only have left because it was full.
ENDLESS_MS = 3_600_000


def send_tagged(server, model, clients, requests_each):
    """Check each reply against its request, and count the replies by the size of their batch."""

    def client(number):
        batch_sizes = []
        with server.connect() as connection:
            for index in range(requests_each):
                tag = f"{number}-{index}-{'x' * ((number + index) % 40)}"
                reply = connection.request(
                    "POST", f"/predictions/{model}", tag.encode(), {"x-tag": tag}
                )
                assert (reply.status, reply.reason, reply.text) == (200, f"Tag {tag}", tag)
                assert reply.headers.get_all("content-type") == [f"application/x-{tag}"]
                assert reply.headers.get_all("x-tag") == [tag]
                assert reply.headers["x-seen-id"] == reply.headers["x-request-id"]
                batch_sizes.append(int(reply.headers["x-batch-size"]))
        return batch_sizes

    with ThreadPoolExecutor(clients) as pool:
        return Counter(size for sizes in pool.map(client, range(clients)) for size in sizes)


def start_model(site, handler, **config):
    site.add_model("model", handler, config=config)
    return site.torchserve("--models", "model.mar")


def queue_in_order(server, bodies):
    replies = []
    for body in bodies:
        replies.append(server.begin_predict("model", body.encode()))
        server.wait_for_queue("model", len(replies))
    return replies


@pytest.mark.parametrize("workers", [1, 3])
def test_48_clients_each_get_their_own_body_and_headers(site, workers):
    server = start_model(
        site, handlers.TAGGED, batchSize=8, maxBatchDelay=20, minWorkers=workers, maxWorkers=workers
    )
    batch_sizes = send_tagged(server, "model", clients=48, requests_each=100)
    assert batch_sizes.total() == 4800
    assert max(batch_sizes) == 8


@pytest.mark.parametrize("batch_size", [1, 8])
def test_answers_stay_apart_when_a_fast_handler_gets_work_ahead(site, batch_size):
    server = start_model(site, handlers.TAGGED, batchSize=batch_size)
    batch_sizes = send_tagged(server, "model", clients=48, requests_each=100)
    assert batch_sizes.total() == 4800
    assert max(batch_sizes) <= batch_size


def test_two_requests_inside_the_delay_form_one_batch(site):
    gate = site.gate()
    site.add_model("model", handlers.GATED, config=gate.config)
    server = site.torchserve()
    query = f"url=model.mar&batch_size=2&max_batch_delay={ENDLESS_MS}"
    server.management.post(f"/models?{query}").ok()

    (first,) = queue_in_order(server, ["first"])
    second = server.begin_predict("model", b"second")
    assert gate.pass_batch() == ["first", "second"]
    assert (first.result().text, second.result().text) == ("first", "second")


def test_a_batch_that_never_fills_leaves_after_the_delay(site):
    server = start_model(site, handlers.TAGGED, batchSize=8, maxBatchDelay=50)
    assert send_tagged(server, "model", clients=1, requests_each=2) == {1: 2}


def test_a_free_worker_takes_what_is_queued_up_to_the_batch_size(site):
    gate = site.gate()
    server = start_model(site, handlers.GATED, batchSize=3, **gate.config)
    alone = server.begin_predict("model", b"alone")
    running = gate.next_batch()
    assert running.bodies == ["alone"]

    replies = queue_in_order(server, "abcde")
    running.release()
    assert gate.pass_batch() == ["a", "b", "c"]
    assert gate.pass_batch() == ["d", "e"]
    assert [reply.result().text for reply in (alone, *replies)] == ["alone", *"abcde"]


def test_requests_in_one_batch_have_their_own_statuses(site):
    server = start_model(site, handlers.SCRIPTED, batchSize=3, maxBatchDelay=ENDLESS_MS)
    statuses = [200, 404, 202]
    replies = [server.begin_predict("model", b'{"status": %d}' % status) for status in statuses]
    assert [reply.result().status for reply in replies] == statuses


def test_a_request_that_raises_does_not_fail_its_batch_mates(site):
    server = start_model(site, handlers.SCRIPTED, batchSize=3, maxBatchDelay=ENDLESS_MS)
    scripts = [b"{}", b'{"fail": "raise"}', b"{}"]
    replies = [server.begin_predict("model", script) for script in scripts]
    assert [reply.result().status for reply in replies] == [200, 503, 200]
