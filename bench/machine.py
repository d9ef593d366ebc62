"""What the reader of a result must know about the machine."""

import os
import platform
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import flambeau
from support.site import ROOT

CORES = len(os.sched_getaffinity(0))
# The rivals' packages, by their environment in build/.
_RIVALS = {
    "oracle": ("TorchServe", "mosec", "LitServe"),
    "triton": ("nvidia-pytriton",),
    "infinity": ("infinity-emb",),
}


def describe_machine(*, with_load: bool = True) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    load = f"; load average {os.getloadavg()[0]:.1f}" if with_load else ""
    return f"{CORES} cores of {processor}, shared with the client{load}"


def describe_versions() -> str:
    versions = {"Flambeau": flambeau.__version__}
    for environment, names in _RIVALS.items():
        folders = [str(each) for each in (ROOT / "build" / environment).glob("lib/*/site-packages")]
        for name in names:
            found = next(iter(metadata.distributions(name=name, path=folders)), None)
            versions[name] = found.version if found else "not installed"
    if shutil.which("java"):
        versions["Java"] = subprocess.check_output(["java", "--version"], text=True).split()[1]
    versions["Python"] = platform.python_version()
    versions |= {name: metadata.version(name) for name in ("torch", "transformers", "onnxruntime")}
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def find_gpu() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    found = subprocess.run(command, capture_output=True, text=True)
    return None if found.returncode else found.stdout.partition("\n")[0] or None


class StealMeter:
    """Measures the time that a hypervisor gives to other guests."""

    def __init__(self) -> None:
        self._start = _read_ticks()

    def share(self) -> float:
        spent = [now - then for now, then in zip(_read_ticks(), self._start, strict=True)]
        return spent[-1] / sum(spent)


def _read_ticks() -> list[int]:
    """Processor time by use, ending with the stolen time."""
    return [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
