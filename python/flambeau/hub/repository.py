"""Download a repository's files by name, all from one commit, into the hub's usual cache."""

from __future__ import annotations

import inspect
import io
import re
import time
from pathlib import Path
from typing import Any

from flambeau.files.checkpoint import Report, Unservable

_URL = re.compile(r"hf://(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)
_ANSWER_TIMEOUT_S = 10
_PROGRESS_INTERVAL_S = 2
_SILENT_BYTES_MAX = 1_000_000


class UnknownModel(Exception):
    """The hub has no such model. The text is the message for the user."""


def parse_url(url: str) -> tuple[str, str]:
    """The repository and the revision."""
    match = _URL.fullmatch(url)
    if match is None or ".." in url:
        raise Unservable("Name it as hf://ORG/NAME or hf://ORG/NAME@REVISION.")
    return match[1], match[2] or "main"


class Repository:
    def __init__(self, name: str, revision: str, bytes_max: int, report: Report) -> None:
        import huggingface_hub

        self._hub: Any = huggingface_hub
        self._name = name
        self._revision = revision
        self._bytes_left = bytes_max
        self._report = report
        self._online = True
        try:
            if self._size("config.json") is None:
                raise self._unknown()
            # Download by the revision's name, so that the cache records its commit. A later start
            # can then find the files when the hub is unreachable.
            config = self._hub.hf_hub_download(name, "config.json", revision=revision)
        except UnknownModel:
            raise
        except Exception as error:  # The exception's class depends on the hub library's version.
            if _status(error) in (401, 403):
                raise self._unknown() from error
            config = self._hub.try_to_load_from_cache(name, "config.json", revision=revision)
            if not isinstance(config, str):
                raise
            self._online = False
            report(f"using the cached copy, since the hub did not answer ({error})")
        self._snapshot = Path(config).parent
        self._revision = self._snapshot.name

    def find(self, file: str) -> Path | None:
        path = self._snapshot / file
        if path.is_file():
            self._charge(path.stat().st_size)
            return path
        size = self._size(file) if self._online else None
        if size is None:
            return None
        self._charge(size)
        download = self._hub.hf_hub_download
        options = {}
        if size > _SILENT_BYTES_MAX:
            self._report(f"downloading {file} ({size / 1e6:.1f} MB)")
            if "tqdm_class" in inspect.signature(download).parameters:
                options["tqdm_class"] = _progress_class(file, size, self._report)
        path = Path(download(self._name, file, revision=self._revision, **options))
        if size > _SILENT_BYTES_MAX:
            self._report(f"downloaded {file}")
        return path

    def _size(self, file: str) -> int | None:
        """The file's size in bytes, or None if the repository has no such file."""
        url = self._hub.hf_hub_url(self._name, file, revision=self._revision)
        try:
            return int(self._hub.get_hf_file_metadata(url, timeout=_ANSWER_TIMEOUT_S).size or 0)
        except Exception as error:
            if _status(error) == 404:
                return None
            raise

    def _charge(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise Unservable("Its files are larger than max_archive_size allows.")

    def _unknown(self) -> UnknownModel:
        return UnknownModel(
            f"The hub shows no config.json for {self._name} at {self._revision}. Check the name; "
            "a private or gated model also needs HF_TOKEN."
        )


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _progress_class(file: str, size: int, report: Report) -> type:
    """A progress bar that reports lines for a log instead of drawing."""
    from tqdm import tqdm

    class Progress(tqdm):  # type: ignore[misc]
        def __init__(self, *_: Any, initial: int = 0, **__: Any) -> None:
            super().__init__(total=size, initial=initial, file=io.StringIO(), disable=True)
            self._received = initial
            self._reported_s = time.monotonic()

        def update(self, n: float = 1) -> None:
            self._received += int(n)
            if time.monotonic() - self._reported_s >= _PROGRESS_INTERVAL_S:
                self._reported_s = time.monotonic()
                report(f"{file}: {100 * self._received // size}% of {size / 1e6:.1f} MB")

    return Progress
