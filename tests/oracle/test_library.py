"""Compare the Python modules of the real TorchServe with Flambeau's, and with the recording."""

import json
import sys

import pytest

from support import ORACLE_BIN_DIR
from support.parity.library import (
    RECORDING,
    listed_names,
    load_recording,
    missing_names,
    run_script,
)


@pytest.fixture(scope="module")
def theirs(pytestconfig):
    python = ORACLE_BIN_DIR / "python"
    found = {
        "names": run_script(python, "list_names.py"),
        "calls": run_script(python, "library_calls.py"),
    }
    if pytestconfig.getoption("record"):
        RECORDING.write_text(json.dumps(found, indent=1) + "\n")
    return found


def test_the_recording_is_what_torchserve_has(theirs):
    assert theirs == load_recording()


def test_each_name_is_offered_or_listed_in_migrating(theirs):
    assert missing_names(theirs["names"]) == set(listed_names())


def test_calls_have_the_same_outcomes(theirs):
    assert run_script(sys.executable, "library_calls.py") == theirs["calls"]
