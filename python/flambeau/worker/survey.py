"""Read a model's Python files, without running them, for what must be known before they are."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from flambeau.files.model_files import manifest_field, read_manifest
from flambeau.sagemaker import program

_FILES_MAX = 500
_FILE_BYTES_MAX = 1024 * 1024
_IMPORT = r"(?m)(?:^|;)[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^()]*\)|[^\n;#]+)"
# Libraries read their variables, and are looked for, when they are imported.
_PREPARES = (
    r"environ(\[[^\]\n]{0,200}\])? *[+|]?=[^=]|environ\.(update|setdefault|pop)|del [\w.]*environ"
    r"|(put|unset|dot)env|sys\.path\b|from sys import .{0,80}\bpath\b|addsitedir"
    r"""|['"]pip3?['"]|(system|run|call|Popen)\(.{0,80}pip3? install"""
)
_SETS_THREADS = (
    r"""_NUM_THREADS['"]\s*(\]\s*=[^=]|:)|(setdefault|putenv)\(\s*['"]\w+_NUM_THREADS"""
    r"|set_num_threads"
)


class Survey(NamedTuple):
    modules: frozenset[str]  # What it may import from outside its folder, with their packages.
    prepares_imports: bool
    sets_threads: bool


@functools.cache
def survey(model_dir: str, handler: str) -> Survey:
    path = handler.partition(":")[0]
    folders = [os.path.join(model_dir, os.path.dirname(path)), model_dir]
    pending = [path.rpartition("/")[2].removesuffix(".py")]
    if handler == program.HANDLER:
        folders.insert(0, os.path.join(model_dir, program.CODE_FOLDER))
        script = program.module_name()
        has_script = program.named_program() or _read_module(script, folders)
        pending = [script if has_script else "torch"]  # The default hooks use torch.
    manifest = read_manifest(model_dir)
    if model_file := manifest_field(manifest, "modelFile"):
        pending.append(model_file.split(".")[0])
    seen, outside = set(), set()
    texts: list[str] = []
    while pending and len(texts) < _FILES_MAX:
        name = pending.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        pending.append(name.rpartition(".")[0])
        found = _read_module(name, folders)
        if found is None:
            outside.add(name)
        else:
            texts.append(found[1])
            pending += _imports(*found)
    return Survey(
        frozenset(outside),
        any(re.search(_PREPARES, text) for text in texts),
        any(re.search(_SETS_THREADS, text) for text in texts),
    )


def _read_module(name: str, folders: list[str]) -> tuple[str, str] | None:
    """Its package and its text."""
    for folder in folders:
        for suffix, package in (("/__init__.py", name), (".py", name.rpartition(".")[0])):
            try:
                with open(os.path.join(folder, *name.split(".")) + suffix, "rb") as file:
                    return package, file.read(_FILE_BYTES_MAX).decode("utf-8-sig", "replace")
            except (OSError, ValueError):
                continue
    return None


def _imports(package: str, text: str) -> Iterator[str]:
    for source, names in re.findall(_IMPORT, text):
        if source.startswith("."):
            parents = package.split(".")
            del parents[len(parents) + 1 - (len(source) - len(source.lstrip("."))) :]
            source = ".".join(filter(None, [*parents, source.lstrip(".")]))
        for name in re.findall(r"(?:^|[,(])\s*([\w.]+)", names):
            yield f"{source}.{name}" if source else name
