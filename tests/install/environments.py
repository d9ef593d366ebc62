"""Empty Python environments outside the checkout, with Flambeau installed as a user would."""

import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, Server, Site
from support.site import Properties

CONSTRAINTS = ROOT / "constraints.txt"
#: A server started with this can find no Python, and no program of ours, by name.
NO_PATH = {"PATH": "/nonexistent"}


def run(*words: str | Path, **options) -> str:
    result = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def built_wheel() -> Path:
    (wheel,) = (ROOT / "dist").glob("*.whl")
    return wheel


@dataclass(frozen=True)
class Environment:
    """A virtual environment that is never activated."""

    folder: Path

    @classmethod
    def create(cls, folder: Path) -> "Environment":
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        return cls(folder)

    def program(self, name: str) -> str:
        return str(self.folder / "bin" / name)

    def pip_install(self, *requirements: str | Path) -> None:
        pip = (sys.executable, "-m", "pip", "--python", self.program("python"), "install")
        run(*pip, "--no-compile", "--constraint", CONSTRAINTS, *requirements, cwd=self.folder)

    def uv_install(self, *requirements: str | Path) -> None:
        """For large packages, which uv links from its cache."""
        uv = (ROOT / ".venv/bin/uv", "pip", "install", "--python", self.program("python"))
        run(*uv, "--constraint", CONSTRAINTS, *requirements, cwd=self.folder)

    def uv_install_floors(self, extra: str) -> None:
        """The wheel, with the oldest version that `extra` allows of each library that it names."""
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        uv = (ROOT / ".venv/bin/uv", "pip", "install", "--python", self.program("python"))
        libraries = project["optional-dependencies"][extra]
        run(*uv, "--resolution", "lowest-direct", built_wheel(), *libraries, cwd=self.folder)

    def serve(self, site: Site, model: str | Path, *more: str, ready: bool = True) -> Server:
        port = str(site.ports.inference)
        flags = ("--port", port, "--disable-token-auth", "--workers", "1", *more)
        return site.start(
            self.program("flambeau"), "serve", *flags, model, env=NO_PATH, ready=ready
        )

    def torchserve(self, site: Site, properties: Properties | None = None) -> Server:
        flags = ("--start", "--foreground", "--ncs", "--ts-config", site.write_config(properties))
        return site.start(self.program("torchserve"), *flags, env=NO_PATH)

    def failure(self, site: Site, program: str, *arguments: str | Path) -> str:
        """What a command prints that must fail."""
        result = site.run(self.program(program), *arguments, env=NO_PATH)
        assert result.returncode == 1, result.stdout
        return result.stdout
