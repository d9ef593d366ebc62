"""Make an installation's cache key from everything that decides its contents."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from flambeau.dependencies.virtualenv import server_packages

_READ_BYTES = 1024 * 1024
_PACKAGE_FILES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
_SHORT_OPTIONS = {"-r": "--requirement", "-c": "--constraint", "-f": "--find-links"}


def fingerprint(
    model_dir: Path, requirements: str | None, use_venv: bool, upgrade: bool = True
) -> str:
    """The key is the same for two copies of a model, wherever they were unpacked."""
    facts: list[object] = [sys.prefix, sys.version, sysconfig.get_platform(), use_venv, upgrade]
    if use_venv:  # A venv holds only what the server's environment lacks, so it depends on that.
        facts += [
            [folder, sorted(path.name for path in Path(folder).glob("*-info"))]
            for folder in server_packages()
        ]
    if requirements:
        facts += _requirements_facts(model_dir / requirements, model_dir, set())
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def _requirements_facts(path: Path, model_dir: Path, seen: set[Path]) -> Iterator[object]:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    data = path.read_bytes()
    # PowerShell's `pip freeze >` writes UTF-16.
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = os.path.expandvars(data.decode("utf-16" if is_wide else "utf-8-sig", "replace"))
    yield text
    for option, word in _words(text):
        if option in ("-e", "--editable"):
            yield str(model_dir)  # An editable install points into this copy of the model.
        # pip looks in its working folder for some things, and beside the file for others.
        for found in dict.fromkeys(base / word for base in (model_dir, path.parent)):
            if option in ("--requirement", "--constraint") and os.path.isfile(found):
                yield from _requirements_facts(found, model_dir, seen)
            else:
                for file in _files(found, packages_only=option == "--find-links"):
                    yield [os.path.relpath(file, found), _digest(file)]


def _words(text: str) -> Iterator[tuple[str, str]]:
    """Every word of a requirements file that could be a path, with the option before it.

    Yielding a word that is not a path does no harm, since no file will be found for it.
    """
    for line in re.sub(r"\\\r?\n", "", text).splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if line.startswith("-"):
            option, value = re.findall(r"^(--[\w-]*|-\w?)[=\s]*(.*)", line)[0]
            option, words = _SHORT_OPTIONS.get(option, option), shlex.split(value)[:1]
        else:
            requirement = re.split(r";|\s--", line)[0]
            option, words = "", [requirement, requirement.partition("@")[2]]
        for word in map(str.strip, words):
            if word.startswith("file:"):
                word = unquote(re.sub(r"^file:(//(localhost)?)?|#.*", "", word))
            if word := re.sub(r"\[[^]]*\]$", "", word):  # Drop extras, as in `name[extra]`.
                yield option, word


def _files(path: Path, *, packages_only: bool) -> Iterator[Path]:
    if os.path.isfile(path):
        yield path
    # This is often the model's own folder, whose weights must not be hashed.
    elif packages_only and os.path.isdir(path):
        yield from sorted(p for p in path.iterdir() if p.name.endswith(_PACKAGE_FILES))
    elif os.path.isdir(path):
        for folder, folders, names in os.walk(path):
            # Skip the folders that installing a project leaves in it.
            folders[:] = sorted(
                name
                for name in folders
                if name not in ("build", "__pycache__", ".git") and not name.endswith(".egg-info")
            )
            yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            digest.update(block)
    return digest.hexdigest()
