"""scripts/check_layers.py, on the real sources and on a copy with faults planted in it."""

import shutil
import subprocess
import sys

import pytest

from support import ROOT


def check(*arguments, cwd=ROOT):
    command = [sys.executable, ROOT / "scripts/check_layers.py", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def plant(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src")

    def plant(folder, line):
        file = tmp_path / "src" / folder / "planted.c"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"/* Planted. */\n{line}\n")
        return check("src", cwd=tmp_path)

    return plant


def test_the_sources_keep_to_their_layers():
    result = check()
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("folder", "line", "fault"),
    [
        ("base", '#include "request/request.h"', "base/ must not include request/, which is"),
        ("net/http2", '#include "api/api.h"', "net/ must not include api/, which is"),
        ("model", '  #  include"api/api.h" /* Why. */', "model/ must not include api/"),
        ("sched", '#include "config/config.h"', "sched/ must not include config/: the scheduler"),
        ("api", '#include "net/net.h"', "api/ must not include net/: a route"),
        ("api", '#include "worker/worker.h"', "api/ must not include worker/: a route"),
        ("model", '#include "sched/internal.h"', "internal.h is private to sched/"),
        ("server", '#include "net/http2/internal.h"', "internal.h is private to net/"),
        ("api", '#include "model/model_internal.h"', "model_internal.h is private to model/"),
        ("base", '#include "../net/net.h"', 'write "../net/net.h" in quotes, as its path'),
        ("base", '#include "base/../net/net.h"', 'write "base/../net/net.h" in quotes'),
        ("base", "#include <net/net.h>", "write <net/net.h> in quotes"),
        ("base", "#include <../src/net/net.h>", "write <../src/net/net.h> in quotes"),
        ("base", '#include "str.h"', 'write "str.h" in quotes'),
        ("base", "#include NET_HEADER", "name the header itself"),
    ],
)
def test_a_wrong_include_is_named(plant, folder, line, fault):
    result = plant(folder, line)
    assert result.returncode == 1
    [reported] = result.stderr.splitlines()
    assert reported.startswith(f"src/{folder}/planted.c:2: {fault}")


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("cli", '#include "base/str.h"'),
        ("net/http2", '#include "net/internal.h"'),
        ("base", "#include <net/if.h>"),
        ("base", "#include <sched.h>"),
    ],
)
def test_lower_layers_and_system_headers_are_allowed(plant, folder, line):
    result = plant(folder, line)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_new_folder_needs_a_place_among_the_layers(plant):
    result = plant("extras", "")
    assert result.returncode == 1
    assert result.stderr.startswith("src/extras/planted.c: extras is not a layer")


def test_a_folder_without_sources_does_not_pass(tmp_path):
    assert "holds no C files" in check(tmp_path).stderr
