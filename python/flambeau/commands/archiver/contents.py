"""Decide which files go into an archive, and under what names."""

from __future__ import annotations

import errno
import filecmp
import glob
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from flambeau.commands.archiver.config import ModelArchiverConfig, RuntimeType
from flambeau.files.model_files import MANIFEST_PATH

logger = logging.getLogger(__name__)

_BUILT_IN_HANDLERS = (
    "base_handler",
    "image_classifier",
    "image_segmenter",
    "object_detector",
    "text_classifier",
    "dali_image_classifier",
    "vllm_handler",
    "trt_llm_handler",
)
_BUILT_IN_NATIVE_HANDLERS = ("BaseHandler", "TorchScriptHandler")

_Entries = Iterator[tuple[str, Path]]


def list_contents(config: ModelArchiverConfig, output: Path) -> dict[str, Path]:
    """Map each name in the archive to its source. If two files share a name, the later wins."""
    contents = _by_name(_entries(config, output.resolve()))
    # The inputs may include an unpacked archive, whose manifest the new one replaces.
    contents.pop(MANIFEST_PATH, None)
    for name, source in contents.items():
        for folder in map(str, Path(name).parents):
            if folder in contents:
                raise FileExistsError(
                    f"{folder} would be both the file {contents[folder]} and the folder of {source}"
                )
    return contents


def list_files(*paths: str | None) -> dict[str, Path]:
    """Like `list_contents`, for single files that all go into the archive's top folder."""
    return _by_name(_single_files(*paths))


def _by_name(entries: _Entries) -> dict[str, Path]:
    contents: dict[str, Path] = {}
    for name, source in entries:
        earlier = contents.get(name)
        if earlier is not None and not filecmp.cmp(earlier, source, shallow=False):
            logger.warning("%s replaces %s as %s in the archive", source, earlier, name)
        contents[name] = source
    return contents


def _entries(config: ModelArchiverConfig, output: Path) -> _Entries:
    last_output = (output,) if output.is_file() or (output / MANIFEST_PATH).is_file() else ()
    yield from _single_files(config.model_file, config.serialized_file, _handler_file(config))
    for item in (config.extra_files or "").split(","):
        for path in _extra_paths(item.strip()):
            if path.is_dir():
                yield from _folder_entries(path, "", (*last_output, path.resolve()))
            elif path.resolve() not in last_output:
                yield path.name, _regular_file(path)
    yield from _single_files(config.requirements_file, config.config_file)


def _handler_file(config: ModelArchiverConfig) -> str | None:
    path = config.handler.partition(":")[0]
    if RuntimeType(config.runtime) is RuntimeType.LSP:
        suffix = ".dylib" if sys.platform == "darwin" else ".so"
        return None if config.handler in _BUILT_IN_NATIVE_HANDLERS else path + suffix
    if config.handler in _BUILT_IN_HANDLERS:
        return None
    return path if ".py" in os.path.basename(path) else f"{path}.py"


def _single_files(*paths: str | None) -> _Entries:
    for path in map(Path, filter(None, paths)):
        if not path.is_file():
            code = errno.EISDIR if path.is_dir() else errno.ENOENT
            raise OSError(code, os.strerror(code), str(path))
        yield path.name, path


def _extra_paths(item: str) -> list[Path]:
    if not item:
        return []
    if os.path.exists(item):
        return [Path(item)]
    if not any(character in item for character in "*?["):
        raise FileNotFoundError(f"File does not exist: {item}")
    matches = sorted(glob.glob(item))
    if not matches:
        logger.warning("No file matches %s", item)
    return [Path(match) for match in matches]


def _folder_entries(folder: Path, prefix: str, skipped: tuple[Path, ...]) -> _Entries:
    """The files under `folder`, except for those at or under the paths in `skipped`.

    Those are the archive's own previous output, and the folders being walked, to which a symbolic
    link could loop back.
    """
    for path in sorted(folder.iterdir()):
        target = path.resolve()
        if target in skipped:
            continue
        if not path.is_dir():
            yield prefix + path.name, _regular_file(path)
        elif not path.name.startswith(".") and path.name not in ("__pycache__", "__MACOSX"):
            yield from _folder_entries(path, f"{prefix}{path.name}/", (*skipped, target))


def _regular_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"Invalid extra file given {path}")
    return path
