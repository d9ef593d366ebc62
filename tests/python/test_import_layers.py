"""The import contracts in pyproject.toml hold, and catch the imports that they are meant to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import importlinter
import pytest

ROOT = Path(__file__).parents[2]
LINT = "from importlinter.cli import lint_imports_command; lint_imports_command()"


def lint(folder, planted):
    """Lint a copy of the sources, with a line added to each file in `planted`."""
    sources = folder / "python"
    shutil.copytree(ROOT / "python", sources, ignore=shutil.ignore_patterns("__pycache__"))
    for name, line in planted.items():
        with (sources / name).open("a") as file:
            print(line, file=file)
    # -S leaves out the editable install's import hook, which would find the real sources.
    packages = Path(importlinter.__file__).parents[1]
    return subprocess.run(
        [sys.executable, "-S", "-c", LINT, "--no-cache", ROOT / "pyproject.toml"],
        cwd=sources,
        env={**os.environ, "PYTHONPATH": f"{sources}:{packages}", "COLUMNS": "200"},
        capture_output=True,
        text=True,
    )


def test_the_sources_keep_the_contracts(tmp_path):
    result = lint(tmp_path, {})
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("importer", "imported"),
    [
        ("flambeau.translation.prepare", "flambeau.tasks.table"),  # A cycle between packages
        ("flambeau.errors", "flambeau.context"),
        ("flambeau.metrics.cache", "flambeau.files.model_files"),
        ("flambeau.envelopes.base", "flambeau.worker.wire"),
        ("ts.service", "flambeau.worker.wire"),
        ("flambeau.handlers.base", "ts.context"),
    ],
)
def test_a_planted_import_fails_the_lint(tmp_path, importer, imported):
    line = f"def planted():\n    import {imported}"
    result = lint(tmp_path, {importer.replace(".", "/") + ".py": line})
    assert result.returncode == 1
    assert f"{importer} -> {imported}" in result.stdout


def test_a_module_with_no_layer_fails_the_lint(tmp_path):
    result = lint(tmp_path, {"flambeau/planted.py": ""})
    assert result.returncode == 1
    assert "flambeau.planted" in result.stdout
