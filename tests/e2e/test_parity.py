"""Flambeau gives TorchServe's recorded answers, apart from the documented differences."""

import pytest

from support import ROOT
from support.parity import CASES, SCENARIOS
from support.parity.compare import ADDED_FIELDS, ADDED_OPERATIONS, check, load_recording
from support.parity.play import play


@pytest.fixture(scope="module")
def recording():
    return load_recording()


@pytest.fixture(scope="module")
def answers():
    return play(SCENARIOS, original=False)


@pytest.mark.parametrize("label", CASES)
def test_answer(label, answers, recording):
    check(CASES[label], answers[label], recording[label])


def test_the_recording_is_of_these_cases(recording):
    assert list(recording) == list(CASES), "run `make test-oracle ARGS=--record`"


def test_every_difference_is_documented():
    page = (ROOT / "docs/migrating.md").read_text()
    ids = {case.difference.id for case in CASES.values() if case.difference}
    ids |= {*ADDED_FIELDS.values(), ADDED_OPERATIONS}
    assert {id for id in ids if f"`{id}`" not in page} == set()
