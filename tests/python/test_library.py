"""Flambeau's `ts` and archiver packages, against the recording of TorchServe's."""

import sys

from support.parity.library import listed_names, load_recording, missing_names, run_script


def test_migrating_lists_exactly_the_names_that_are_missing():
    assert missing_names(load_recording()["names"]) == set(listed_names())


def test_calls_have_torchserve_s_outcomes():
    assert run_script(sys.executable, "library_calls.py") == load_recording()["calls"]
