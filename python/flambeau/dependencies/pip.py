"""Run pip, even in an environment that was made without it."""

from __future__ import annotations

import collections
import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

_DETAIL_LINES = 5
_DETAIL_CHARS_MAX = 2000


class InstallError(Exception):
    def __init__(self, tool: str, detail: str) -> None:
        super().__init__(detail)
        self.tool = tool  # "venv" or "pip"


def spare_pip() -> str | None:
    """If pip is not installed, the path of the pip wheel that Python keeps for new environments.

    Python can run pip straight from that wheel.
    """
    if importlib.util.find_spec("pip") is not None:
        return None
    folders = (
        sysconfig.get_config_var("WHEEL_PKG_DIR"),  # Where Linux distributions move it
        os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"),
    )
    wheels = (wheel for folder in folders if folder for wheel in Path(folder).glob("pip-*.whl"))
    return next(map(str, wheels), None)


def pip_install(python: str, arguments: list[str], folder: Path, lock_fd: int) -> None:
    """Run pip in `folder`, and pass its output on to our standard error as it comes.

    pip inherits `lock_fd`, so if it outlives this process, the lock still keeps other installs out.
    """
    wheel = spare_pip()
    if wheel is None and importlib.util.find_spec("pip") is None:
        raise InstallError("pip", f"{sys.executable} has neither pip nor ensurepip; install pip")
    program = [os.path.join(wheel, "pip")] if wheel else ["-m", "pip"]
    quiet = ["--no-input", "--disable-pip-version-check", "--no-warn-script-location"]
    last_lines: collections.deque[str] = collections.deque(maxlen=_DETAIL_LINES)
    with subprocess.Popen(
        [python, "-u", *program, "install", "--no-user", "--progress-bar=off", *quiet, *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock_fd],
        errors="replace",
    ) as pip:
        for line in pip.stdout or ():
            print(line, end="", file=sys.stderr, flush=True)
            if line.strip():
                last_lines.append(line.strip().replace("\0", ""))
    if pip.returncode != 0:
        errors = [line for line in last_lines if line.lower().startswith("error")]
        output = " ".join(errors or last_lines)[-_DETAIL_CHARS_MAX:]
        raise InstallError("pip", f"pip exited with status {pip.returncode}: {output}")
