"""`torch-model-archiver` and its Python API."""

import argparse
import json
import os
import pty
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from flambeau.commands.archiver import progress
from model_archiver import ModelArchiver, ModelArchiverConfig
from model_archiver.model_archiver_error import ModelArchiverError
from model_archiver.model_packaging import package_model
from model_archiver.model_packaging_utils import ModelExportUtils

MANIFEST = "MAR-INF/MANIFEST.json"
ENTRY_POINT = "from flambeau.commands.archiver.cli import main; main()"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("src/h.py")


def write(*names):
    """Make files that hold their own names."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


def archive(*arguments):
    defaults = ["--model-name", "m", "-v", "2", "--handler", "src/h.py"]
    command = [sys.executable, "-c", ENTRY_POINT, *defaults, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def contents(path="m.mar"):
    path = Path(path)
    if path.is_dir():
        return {str(p.relative_to(path)): p.read_text() for p in path.rglob("*") if p.is_file()}
    if path.suffix == ".mar":
        with zipfile.ZipFile(path) as file:
            return {name: file.read(name).decode() for name in file.namelist()}
    with tarfile.open(path) as file:
        return {
            str(Path(entry.name).relative_to("m")): file.extractfile(entry).read().decode()
            for entry in file
        }


def test_the_manifest_and_the_order_of_entries():
    write("a/net.py", "a/w.pth", "a/r.txt", "a/c.yaml", "x.txt")
    flags = "--model-file a/net.py --serialized-file=a/w.pth -r a/r.txt --config a/c.yaml"
    result = archive(*flags.split(), "--extra-file", "x.txt")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert list(contents()) == ["net.py", "w.pth", "h.py", "x.txt", "r.txt", "c.yaml", MANIFEST]
    text = contents()[MANIFEST]
    created = json.loads(text)["createdOn"]
    assert re.fullmatch(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d", created)
    model = {
        "modelName": "m",
        "serializedFile": "w.pth",
        "handler": "h.py",
        "modelFile": "net.py",
        "modelVersion": "2",
        "requirementsFile": "r.txt",
        "configFile": "c.yaml",
    }
    fields = {"runtime": "python", "model": model, "archiverVersion": "0.12.0"}
    assert text == json.dumps({"createdOn": created, **fields}, indent=2)


@pytest.mark.parametrize(
    ("handler", "recorded", "files"),
    [
        ("image_classifier", "image_classifier", []),
        ("src/h:run", "h:run", ["h.py"]),
        ("src/h.py:run", "h.py:run", ["h.py"]),
    ],
)
def test_handlers(handler, recorded, files):
    archive("--handler", handler)
    assert list(contents()) == [*files, MANIFEST]
    assert json.loads(contents()[MANIFEST])["model"]["handler"] == recorded


@pytest.mark.parametrize(
    ("form", "output"),
    [("default", "m.mar"), ("zip-store", "m.mar"), ("tgz", "m.tar.gz"), ("no-archive", "m")],
)
def test_each_format_is_replaced_whole(form, output):
    write("old.txt", "d/sub/new.txt")
    os.symlink("sub/new.txt", "d/link.txt")
    os.utime("d/sub/new.txt", (0, 0))
    flags = ("--archive-format", form, "--export-path", "out")
    assert "WARNING - Creating" in archive(*flags, "--extra-files", "old.txt").stderr
    assert archive(*flags, "--extra-files", "d").returncode == 1
    assert "old.txt" in contents(f"out/{output}")

    assert "WARNING - Overwriting" in archive(*flags, "--extra-files", "d", "-f").stderr
    files = contents(f"out/{output}")
    assert json.loads(files.pop(MANIFEST))["model"]["modelName"] == "m"
    new = "d/sub/new.txt"
    assert files == {"h.py": "src/h.py", "sub/new.txt": new, "link.txt": new}
    assert os.listdir("out") == [output]


def test_extra_files():
    write("a.txt", "b.txt", "c.csv", "d/.env", "d/sub/x", "e/sub/y", "e/a.txt")
    write("d/.git/HEAD", "d/__pycache__/x.pyc")
    os.symlink("..", "d/sub/loop")
    result = archive("--extra-files", "*.txt, c.csv,,d,e,*.none")
    assert set(contents()) == {
        "h.py",
        "a.txt",
        "b.txt",
        "c.csv",
        ".env",
        "sub/x",
        "sub/y",
        MANIFEST,
    }
    assert contents()["a.txt"] == "e/a.txt"
    assert result.stderr.splitlines() == [
        "WARNING - e/a.txt replaces a.txt as a.txt in the archive",
        "WARNING - No file matches *.none",
    ]


def test_an_archive_never_holds_its_last_version():
    for _ in range(2):
        archive("--extra-files", ".", "-f")
    assert set(contents()) == {"h.py", "src/h.py", MANIFEST}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model-name ../m", "Model name contains special characters."),
        ("--export-path src/h.py", "Given export-path src/h.py is not a directory."),
        ("--extra-files absent", "File does not exist: absent"),
        ("--extra-files /dev/null", "Invalid extra file given /dev/null"),
        ("--serialized-file absent", "No such file or directory: 'absent'"),
        ("--model-file src", "Is a directory: 'src'"),
        ("--model-name src --archive-format no-archive -f", "would delete the input src/h.py"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(arguments, message):
    result = archive(*arguments.split())
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line[:8]) == (1, "ERROR - ")
    assert message in line
    assert contents(".") == {"src/h.py": "src/h.py"}


@pytest.mark.parametrize("extra", ["m", "."])
def test_force_does_not_delete_a_folder_that_is_an_input(extra):
    write("m/weights.bin")
    result = archive("--extra-files", extra, "--archive-format", "no-archive", "-f")
    assert result.returncode == 1
    assert contents("m") == {"weights.bin": "m/weights.bin"}


def test_a_failed_write_keeps_the_old_archive(monkeypatch):
    config = ModelArchiverConfig("m", "src/h.py", "1", force=True)
    ModelArchiver.generate_model_archive(config)
    before = Path("m.mar").read_bytes()

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full_disk)
    with pytest.raises(OSError, match="No space"):
        ModelArchiver.generate_model_archive(config)
    assert Path("m.mar").read_bytes() == before
    assert sorted(os.listdir()) == ["m.mar", "src"]


def test_exporters_pass_a_namespace_and_their_own_manifest():
    config = argparse.Namespace(model_name="m", handler=Path("src/h.py"), version="1")
    manifest = ModelExportUtils.generate_manifest_json(config) + "\n\n"
    package_model(config, manifest)
    assert contents() == {"h.py": "src/h.py", MANIFEST: manifest}
    with pytest.raises(ModelArchiverError, match="already exists"):
        package_model(config, manifest)


def test_entries_too_large_for_plain_zip_become_zip64(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)  # In place of gigabytes
    Path("w.bin").write_text("w" * 5000)
    ModelArchiver.generate_model_archive(ModelArchiverConfig("m", "src/h.py", "1", "w.bin"))
    with zipfile.ZipFile("m.mar") as file:
        assert file.getinfo("w.bin").extract_version == zipfile.ZIP64_VERSION
    assert contents()["w.bin"] == "w" * 5000


@pytest.mark.parametrize("form", ["zip-store", "tgz", "no-archive"])
def test_only_a_terminal_sees_progress_and_only_for_large_files(form, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LARGE_BYTES", 200_000)
    Path("w.bin").write_bytes(bytes(200_000))
    small = ModelArchiverConfig("small", "src/h.py", "1", archive_format=form)
    large = ModelArchiverConfig("large", "src/h.py", "1", "w.bin", archive_format=form, force=True)
    ModelArchiver.generate_model_archive(large)
    assert capsys.readouterr().err == ""

    screen, device = pty.openpty()
    with open(screen, "rb") as shown, open(device, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        ModelArchiver.generate_model_archive(small)
        ModelArchiver.generate_model_archive(large)
        print(flush=True, file=terminal)
        _, *drawn, wiped = shown.readline().decode().split("\r\x1b[K")
    percents = [int(re.match(r"Writing large\S*: (\d+)% of", line)[1]) for line in drawn]
    assert len(percents) > 2
    assert (percents, percents[-1], wiped.strip()) == (sorted(set(percents)), 100, "")
