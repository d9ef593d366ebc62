"""Describe an archive and its requests, and build it with either archiver."""

import json
import shlex
import subprocess
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from support import multipart
from support.waiting import PATIENCE_S


@dataclass(frozen=True)
class Ask:
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    path: str = "/predictions/{}"
    status: int = 200  # TorchServe's, so that two servers failing alike is not a match
    # Flambeau's status instead, where TorchServe has a defect that docs/migrating.md lists.
    corrected: int | None = None


def text(value: str, **options) -> Ask:
    return Ask(value.encode(), {"Content-Type": "text/plain"}, **options)


def document(value: object, **options) -> Ask:
    return Ask(json.dumps(value).encode(), {"Content-Type": "application/json"}, **options)


def form(*parts, **options) -> Ask:
    return Ask(*multipart(*parts), **options)


@dataclass(frozen=True)
class Sample:
    name: str
    flags: str
    files: Mapping[str, str | bytes | Callable[[], bytes]]
    asks: Sequence[Ask]
    together: bool = False  # Send the requests at once, to fill one batch.
    tolerance: float = 0  # For the numbers in JSON answers. With 0, the bytes must match.
    metrics: Sequence[str] = ()  # Names whose samples must match too
    customized: bool = False  # Whether the handler's part of the description must match too

    def build(self, bin_dir: Path, sources: Path, store: Path) -> str:
        """Run the `torch-model-archiver` in `bin_dir`, and return the name to register."""
        for name, content in self.files.items():
            path = sources / name
            path.parent.mkdir(parents=True, exist_ok=True)
            content = content() if callable(content) else content
            is_text = isinstance(content, str)
            path.write_bytes(textwrap.dedent(content).encode() if is_text else content)
        command = [bin_dir / "torch-model-archiver", "--model-name", self.name, "-v", "1.0"]
        command += ["--export-path", store, *shlex.split(self.flags)]
        # TorchServe's archiver deletes and fills a folder named after the model in TMPDIR.
        staging = sources / ".staging"
        staging.mkdir()
        subprocess.run(
            command, cwd=sources, env={"TMPDIR": str(staging)}, check=True, timeout=PATIENCE_S
        )
        (output,) = (path for path in store.iterdir() if path.name.split(".")[0] == self.name)
        return output.name
