"""Send the parity cases to the real TorchServe, and compare Flambeau and the recording with it."""

import pytest

from support.parity import CASES, SCENARIOS
from support.parity.compare import check, load_recording, save_recording
from support.parity.play import play


@pytest.fixture(scope="module")
def theirs(pytestconfig):
    answers = play(SCENARIOS, original=True)
    if pytestconfig.getoption("record"):
        save_recording(answers)
    return answers


@pytest.fixture(scope="module")
def ours():
    return play(SCENARIOS, original=False)


def test_the_recording_is_what_torchserve_answers(theirs):
    assert theirs == load_recording()


@pytest.mark.parametrize("label", CASES)
def test_answer(label, ours, theirs):
    check(CASES[label], ours[label], theirs[label])
