"""TorchServe's Python modules: what the scripts beside this file find, and the recording of it."""

import importlib
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

from support import ROOT

FOLDER = Path(__file__).parent
RECORDING = FOLDER / "recorded_library.json"


def run_script(python: str | Path, name: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        # Without -P, this folder's modules would shadow others.
        return json.loads(subprocess.check_output([python, "-P", FOLDER / name], cwd=folder))


def load_recording() -> dict:
    return json.loads(RECORDING.read_text())


def missing_names(theirs: dict[str, str]) -> set[str]:
    """Each module that cannot be imported, and each `module.name` that the others lack."""
    missing = set()
    for module_name, names in theirs.items():
        try:
            module = importlib.import_module(module_name)
        except ImportError:
            missing.add(module_name)
            continue
        for name in names.split():
            try:
                attrgetter(name)(module)
            except AttributeError:
                missing.add(f"{module_name}.{name}")
    # A missing package or class stands for everything inside it.
    return {name for name in missing if name.rpartition(".")[0] not in missing}


def listed_names() -> Iterator[str]:
    """What migrating.md says is missing. A row names modules or classes, then maybe their parts."""
    page = (ROOT / "docs/migrating.md").read_text()
    section = page.partition("\n## Python names\n")[2].partition("\n## ")[0]
    for cells in re.findall(r"^\| (`.*?) \|(.*?)\|", section, re.M):
        owners, names = (re.findall(r"`(.+?)`", cell) for cell in cells)
        yield from [f"{owner}.{name}" for owner in owners for name in names] or owners
