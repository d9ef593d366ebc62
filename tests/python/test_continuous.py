"""In continuous mode, the stopping criteria decide each result's outcome."""

import pytest

from .fake_core import ANSWERED, CHUNK, DESCRIBE, FAILED, LAST_CHUNK, Request

# Each request's `stop` header is its criterion's answer.
HANDLER = """
    def handle(data, context):
        if data is None:
            return
        stops = [context.get_request_header(i, "stop") for i in range(len(data))]
        if all(stops):
            context.stopping_criteria = [criterion(stop) for stop in stops]
        return [{"keys": list(row), "judged": 0} for row in data]

    def criterion(stop):
        def judge(result):
            result["judged"] += 1
            return eval(stop)
        return judge
"""


@pytest.fixture
def worker(spawn):
    return spawn(HANDLER, mode="continuous").loaded()


def stopping(*answers):
    return [Request(headers=[("stop", answer)]) for answer in answers]


def test_each_criterion_is_called_once_and_decides_its_outcome(worker):
    results = worker.batch(*stopping("False", "True", "None", "0"))
    assert [result.outcome for result in results] == [CHUNK, LAST_CHUNK, ANSWERED, CHUNK]
    assert [result.json()["judged"] for result in results] == [1] * 4


def test_a_later_step_has_headers_but_an_empty_row(worker):
    (request,) = stopping("False")
    assert worker.batch(request)[0].json()["keys"] == ["body"]
    (later,) = worker.batch(request.next_step())
    assert (later.outcome, later.json()["keys"]) == (CHUNK, [])


def test_without_criteria_a_request_ends_after_one_step(worker):
    assert worker.predict().outcome == ANSWERED


def test_a_criterion_that_raises_fails_only_its_request(worker):
    bad, good = worker.batch(*stopping("1 / 0", "False"))
    assert (bad.outcome, bad.status, bad.reason) == (FAILED, 503, "ZeroDivisionError")
    assert good.outcome == CHUNK


def test_a_description_is_not_judged_by_old_criteria(worker):
    worker.batch(*stopping("False"))
    assert worker.predict(operation=DESCRIBE).outcome == ANSWERED


def test_other_modes_ignore_criteria(spawn):
    assert spawn(HANDLER).loaded().batch(*stopping("False"))[0].outcome == ANSWERED
