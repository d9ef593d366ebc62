"""What the CUDA image's install command would install. It runs as a dry run, without an image."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.container_image import CUDA

pytestmark = pytest.mark.slow  # It asks the package index about some 60 packages.

PINS = set((ROOT / "constraints.txt").read_text().splitlines())


def resolve(folder, **arguments):
    """The packages, as "name==version", with the checkout in place of the wheel."""
    text = CUDA.read_text().replace("\\\n", " ")
    defaults = dict(re.findall(r"(?m)^ARG (\w+)=(.*)$", text))
    (command,) = (step for step in text.split("&&") if "$EXTRAS]" in step)
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    add = f"{uv} pip install --dry-run --python {folder}"
    done = subprocess.run(
        ["sh", "-c", command.replace("/mnt/", f"{shlex.quote(str(ROOT))}/"), "sh", ROOT],
        env=os.environ | defaults | arguments | {"add": add},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"(?m)^ \+ (\S+==\S+)$", done.stderr))


def names(packages):
    return {package.partition("==")[0] for package in packages}


def test_the_default_image_has_what_torchserves_has_at_the_tested_versions(tmp_path):
    packages = resolve(tmp_path)
    assert {"captum", "psutil", "requests", "nvidia-cudnn-cu13"} <= names(packages)
    assert packages <= PINS


def test_the_recipe_for_cuda_12_changes_only_torch_and_its_gpu_libraries(tmp_path):
    (torch,) = re.findall(r'--build-arg TORCH="(.*)"', (ROOT / "docs/containers.md").read_text())
    packages = resolve(tmp_path, TORCH=torch)
    libraries = {name for name in names(packages) if name.startswith("nvidia-")}
    assert {name.rpartition("-")[2] for name in libraries} == {"cu12"}
    changed = names(packages - PINS) - libraries
    assert changed == {"torch", "torchvision", "triton", "cuda-bindings"}
