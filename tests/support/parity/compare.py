"""Judge Flambeau's answers by TorchServe's, and keep the recording of those."""

import json
from pathlib import Path
from typing import Any

from support.parity.cases import Case
from support.parity.play import Answer

RECORDING = Path(__file__).with_name("recorded.json")

# Fields of an error that only Flambeau sends, each with its entry in docs/migrating.md.
ADDED_FIELDS = {"detail": "error-detail", "error": "open-inference"}
# The entry for the routes that only Flambeau's API descriptions list.
ADDED_OPERATIONS = "api-description"


def load_recording(path: Path = RECORDING) -> dict[str, Answer]:
    return json.loads(path.read_text())


def save_recording(answers: dict[str, Answer], path: Path = RECORDING) -> None:
    """One case to a line, so that a change reads well in a diff."""
    lines = [
        f"{json.dumps(label)}: {json.dumps(answer, separators=(',', ':'), sort_keys=True)}"
        for label, answer in answers.items()
    ]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def check(case: Case, ours: Answer, theirs: Answer) -> None:
    if case.difference is None:
        assert _without_additions(ours, theirs) == theirs, case
        return
    expected = {"status": case.difference.status, "fields": case.difference.fields}
    assert _select(ours, case) == expected, f"{case}\n{ours}"
    assert _select(theirs, case) != expected, f"TorchServe gives this answer too: {case}"


def _select(answer: Answer, case: Case) -> dict[str, Any]:
    """The parts of an answer that the case's difference speaks of."""
    assert case.difference is not None
    document = answer.get("json")
    if isinstance(document, list) and len(document) == 1:
        (document,) = document  # The description of one model.
    fields = document if isinstance(document, dict) else {}
    return {
        "status": answer.get("status"),
        "fields": {name: fields.get(name) for name in case.difference.fields},
    }


def _without_additions(ours: Answer, theirs: Answer) -> Answer:
    if "api" in ours and "api" in theirs:
        shared = theirs["api"]["operations"]
        operations = {key: name for key, name in ours["api"]["operations"].items() if key in shared}
        for key in shared:
            # TorchServe misspells a model's own route. The same entry covers the correction.
            corrected = key.replace(" /prediction/", " /predictions/")
            if corrected in ours["api"]["operations"]:
                operations[key] = ours["api"]["operations"][corrected]
        return {**ours, "api": {**ours["api"], "operations": operations}}
    return _without_added_fields(ours)


def _without_added_fields(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_added_fields(item) for item in value]
    if isinstance(value, dict):
        # A handler's own JSON may have such names too.
        added = ADDED_FIELDS if {"code", "type", "message"} <= value.keys() else {}
        return {k: _without_added_fields(v) for k, v in value.items() if k not in added}
    return value
