"""A virtual environment that falls back on the server's packages."""

from __future__ import annotations

import os
import site
import sys
import venv
from pathlib import Path

import flambeau
from flambeau.dependencies.pip import InstallError, spare_pip


def server_packages() -> list[str]:
    """The server's site folders in order. If it runs in a venv, these are that venv's."""
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [folder for folder in (*user, *site.getsitepackages()) if os.path.isdir(folder)]


def venv_python(folder: Path) -> str:
    return str(folder / "bin" / "python")


def venv_packages(folder: Path) -> Path:
    (packages,) = folder.glob("lib/*/site-packages")
    return packages


def create_venv(folder: Path) -> None:
    """Make a venv that borrows the server's pip, which saves seconds and needs no `ensurepip`."""
    # `addsitedir` also follows a folder's own .pth files, such as those of editable installs.
    lines = [f"import site; site.addsitedir({path!a})" for path in server_packages()]
    others = filter(None, (str(Path(flambeau.__file__).parents[1]), spare_pip()))
    lines += [f"import sys; {path!a} in sys.path or sys.path.append({path!a})" for path in others]
    try:
        venv.EnvBuilder(symlinks=True).create(folder)
        # The name sorts last, so Python reads it after the .pth files of the model's packages.
        (venv_packages(folder) / "zz-flambeau-server.pth").write_text("\n".join([*lines, ""]))
    except (OSError, ValueError) as error:
        raise InstallError("venv", f"{sys.executable} could not make a venv: {error}") from error
