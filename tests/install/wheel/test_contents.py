"""What the wheel holds, and what its programs need of a machine."""

import re
import subprocess
import sys
import zipfile

import pytest

from install.environments import built_wheel, run
from support import ROOT

# The part of manylinux_2_28's list that any machine with a Python has.
SYSTEM_LIBRARIES = {
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
    "libz.so.1",
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contents")
    with zipfile.ZipFile(built_wheel()) as wheel:
        wheel.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def binaries(tree):
    files = (path for path in tree.rglob("*") if path.is_file())
    return {path.name: path for path in files if path.read_bytes().startswith(b"\x7fELF")}


def test_it_is_one_small_wheel_for_every_python():
    assert built_wheel().name.endswith("-py3-none-manylinux_2_28_x86_64.whl")
    assert built_wheel().stat().st_size < 10_000_000


def test_the_commands_are_the_programs_themselves(binaries):
    programs = {name for name, path in binaries.items() if path.parent.name == "scripts"}
    assert programs == {"flambeau", "torchserve", "flambeau-onnx"}


def test_nothing_links_outside_the_wheel_but_to_the_c_runtime(binaries):
    for name, path in binaries.items():
        dynamic = run("readelf", "--wide", "--dynamic", "--version-info", path)
        needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic))
        assert "libc.so.6" in needed and needed <= SYSTEM_LIBRARIES | binaries.keys(), name
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", dynamic))) <= 28, name
        assert not re.search(r"GLIBC_(PRIVATE|ABI)", dynamic), name
        for rpath in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic):
            assert all(folder.startswith("$ORIGIN") for folder in rpath.split(":")), name


def test_auditwheel_agrees():
    verdict = " ".join(
        run(ROOT / "build/wheel/python/bin/auditwheel", "show", built_wheel()).split()
    )
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_x86_64"', verdict)[1]) <= 28, verdict


def test_no_binary_names_the_folder_that_built_it(binaries):
    prefix = bytes((ROOT / "build/wheel").resolve())
    assert [name for name, path in binaries.items() if prefix in path.read_bytes()] == []


@pytest.mark.parametrize("name", ["LICENSE", "NOTICE"])
def test_it_holds_the_licence_and_the_notice(tree, name):
    (path,) = tree.glob(f"*.dist-info/licenses/{name}")
    assert path.read_bytes() == (ROOT / name).read_bytes()


def test_bundled_code_comes_with_its_licence(tree):
    (folder,) = tree.glob("*.dist-info/licenses/bundled")
    listed = (folder / "README").read_text()
    names = {line.split()[0] for line in listed.splitlines()}
    assert names >= {"jansson", "libcurl", "libjpeg-turbo", "libuv", "llhttp", "openssl"}
    for name in names:
        assert any(path.stat().st_size > 200 for path in (folder / name).iterdir()), name


def test_a_path_that_the_compiler_cannot_take_is_named(tmp_path):
    command = [sys.executable, ROOT / "scripts/wheel/make.py", tmp_path / "my src", tmp_path / "w"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and f"with a blank: {tmp_path}/my src" in result.stderr
