"""`torch-workflow-archiver` and its Python API."""

import argparse
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from workflow_archiver.workflow_packaging import package_workflow
from workflow_archiver.workflow_packaging_utils import WorkflowExportUtils

MANIFEST = "WAR-INF/MANIFEST.json"
COMMAND = Path(sys.executable).with_name("torch-workflow-archiver")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()
    for name in ("flow.yaml", "nodes.py", "a.txt", "b.txt"):
        Path("src", name).write_text(name)


def archive(arguments=""):
    command = [COMMAND, "--workflow-name", "w", "--spec", "src/flow.yaml", *arguments.split("|")]
    return subprocess.run(list(filter(None, command)), capture_output=True, text=True, check=False)


def contents():
    with zipfile.ZipFile("w.war") as file:
        return {name: file.read(name).decode() for name in file.namelist()}


def test_the_archive_is_replaced_only_by_force():
    assert archive().returncode == 0
    assert "handler" not in json.loads(contents()[MANIFEST])["workflow"]
    flags = "--handler=src/nodes.py|--extra-files=src/a.txt, src/b.txt"
    refused = archive(flags)
    assert (refused.returncode, "w.war already exists." in refused.stderr) == (1, True)
    assert list(contents()) == ["flow.yaml", MANIFEST]

    assert "WARNING - Overwriting" in archive(f"{flags}|-f").stderr
    files = contents()
    workflow = json.loads(files.pop(MANIFEST))["workflow"]
    assert workflow == {"workflowName": "w", "specFile": "flow.yaml", "handler": "nodes.py"}
    assert files == {name: name for name in os.listdir("src")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--workflow-name=a/b", "Workflow name contains special characters."),
        ("--export-path=absent", "absent is not a directory."),
        ("--export-path=src/a.txt", "src/a.txt is not a directory."),
        ("--handler=absent.py", "No such file or directory: 'absent.py'"),
        ("--extra-files=src", "Is a directory: 'src'"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(arguments, message):
    result = archive(arguments)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line[:8], os.listdir()) == (1, "ERROR - ", ["src"])
    assert message in line


def test_from_python():
    args = argparse.Namespace(workflow_name="w", spec_file="src/flow.yaml")
    manifest = WorkflowExportUtils.generate_manifest_json(args) + "\n"
    package_workflow(args, manifest)
    assert contents() == {"flow.yaml": "flow.yaml", MANIFEST: manifest}
    with pytest.raises(SystemExit, match="1"):
        package_workflow(args, manifest)
