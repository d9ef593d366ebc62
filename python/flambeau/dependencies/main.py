"""The program that the server runs before it registers a model with dependencies."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

from flambeau.dependencies.cache import cached_folder
from flambeau.dependencies.fingerprint import fingerprint
from flambeau.dependencies.pip import InstallError, pip_install
from flambeau.dependencies.virtualenv import create_venv, venv_packages, venv_python

# A worker has to match its server, so these always come from the server's environment.
_OUR_PACKAGES = ("flambeau", "ts")


def main() -> None:
    """Reads its request from standard input, as docs/worker-protocol.md describes."""
    request = json.load(sys.stdin)
    requirements, use_venv = request["requirements"], request["use_venv"]
    upgrade = request.get("upgrade", True)
    try:
        answer = install(Path(request["model_dir"]), requirements, use_venv, upgrade)
    except InstallError as error:
        answer = {"failed": error.tool, "detail": str(error)}
    except (OSError, ValueError) as error:
        answer = {"failed": "pip" if requirements else "venv", "detail": str(error)}
    print(json.dumps(answer), flush=True)


def install(
    model_dir: Path, requirements: str | None, use_venv: bool, upgrade: bool
) -> dict[str, str | None]:
    """Install, and return the Python and the package folder that the model's workers must use.

    None stands for the server's own.
    """
    if not requirements and not use_venv:
        return {"python": None, "python_path": None}

    def build(folder: Path, lock_fd: int) -> None:
        if use_venv:
            create_venv(folder)
        if not requirements:
            return
        python = venv_python(folder) if use_venv else sys.executable
        place = ["--upgrade-strategy", "only-if-needed"] if use_venv else ["--target", str(folder)]
        options = ["--upgrade", *place] if upgrade else place
        pip_install(python, [*options, "-r", requirements], model_dir, lock_fd)
        for name in _OUR_PACKAGES:
            package = (venv_packages(folder) if use_venv else folder) / name
            if package.exists():
                shutil.rmtree(package)

    folder = cached_folder(fingerprint(model_dir, requirements, use_venv, upgrade), build)
    if use_venv:
        return {"python": venv_python(folder), "python_path": None}
    return {"python": None, "python_path": str(folder)}
