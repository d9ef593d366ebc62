"""The examples in docs/handlers.md and docs/packaging.md, run as they are written."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support import ROOT
from support.waiting import PATIENCE_S

TEXT = {"Content-Type": "text/plain"}


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_commands(page, programs, folder):
    """Run the page's commands that start with one of these Python programs."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith(programs):
            program, *arguments = shlex.split(line)
            command = [Path(sys.executable).with_name(program), *arguments]
            subprocess.run(command, cwd=folder, check=True, timeout=PATIENCE_S)


def test_a_handler_passes_its_own_tests_and_then_serves(site):
    for block in blocks("handlers.md", "(?:python|yaml)"):
        if name := re.match(r"# (\w*greeter\.\w+)\n", block):
            (site.folder / name[1]).write_text(block)
    run_commands("handlers.md", ("pytest", "torch-model-archiver"), site.folder)
    assert (site.folder / ".pytest_cache").exists()
    server = site.serve("greeter.mar")
    assert server.predict("greeter", b"world", TEXT).ok() == {"text": "Hello, world"}


def test_the_packaging_commands(site):
    shutil.copytree(ROOT / "examples/echo", site.folder / "examples/echo")
    for name in ("model.py", "resnet18.pth", "index_to_name.json", "captions.yaml", "nodes.py"):
        (site.folder / name).touch()
    run_commands("packaging.md", ("torch-",), site.folder)

    (shown,) = map(json.loads, blocks("packaging.md", "json"))
    with zipfile.ZipFile(site.folder / "resnet18.mar") as archive:
        manifest = json.loads(archive.read("MAR-INF/MANIFEST.json"))
    assert manifest == shown | {"createdOn": manifest["createdOn"]}
    assert zipfile.is_zipfile(site.folder / "captions.war")
    assert site.serve("echo.mar").predict("echo", b"hello").body == b"hello"


def test_packaging_from_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("handler.py").touch()
    (program,) = blocks("packaging.md", "python")
    exec(program, {})
    assert zipfile.is_zipfile("echo.mar")
