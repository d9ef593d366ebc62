"""Choose a translation model's engine, and do the slow preparation once, before workers start."""

from __future__ import annotations

import importlib.util
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flambeau import extras
from flambeau.files.cache import cache_folder, make_writable
from flambeau.files.checkpoint import Report, Unservable
from flambeau.translation import cache
from flambeau.translation.convert import convert
from flambeau.translation.export import export
from flambeau.translation.families import SETTINGS_FILES, VOCABULARY_FILES, Family
from flambeau.translation.options import Options
from flambeau.translation.profile import Profile, Record

_PROGRESS_INTERVAL_S = 5


def prepare(name: str, folder: Path, family: Family, options: Options, report: Report) -> None:
    """`folder` holds links to the checkpoint's files. This saves the model's `Record` there."""
    files = [path for path in folder.iterdir() if path.is_file() and path.suffix != ".yaml"]
    small = {*SETTINGS_FILES, "target_vocab.json"}.union(*VOCABULARY_FILES[family])

    def cached(entry_name: str, doing: str, build: Callable[[Path], None]) -> Path:
        entry = cache_folder("translation").absolute() / entry_name
        if os.path.isdir(entry):
            return entry
        if not make_writable(entry.parent):
            report(f"cannot write to {entry.parent}, so nothing is cached; set XDG_CACHE_HOME")
            entry = Path(entry_name)  # A relative path, which stays valid if `folder` is moved.

        def build_aloud(destination: Path) -> None:
            with _reporting(doing, report):
                build(destination)

        cache.build_once(folder / entry, build_aloud, lambda: report(f"another process is {doing}"))
        return entry

    profile_folder = cached(
        cache.entry_name((file for file in files if file.name in small), "tokenizer"),
        "reading its tokenizer",
        lambda destination: export(folder, family, destination),
    )
    profile = Profile.load(folder / profile_folder)
    engine, weights = "transformers", ""
    if options.engine != "transformers":
        try:
            precision = _ctranslate2_precision(family, options)
            entry = cached(
                cache.entry_name(files, precision),
                f"converting it to {precision} for CTranslate2",
                lambda destination: convert(folder, profile, precision, destination),
            )
            engine, weights = "ctranslate2", str(entry)
        except Exception as error:  # The converter raises errors of many kinds.
            reason = f"CTranslate2 cannot run it: {str(error) or type(error).__name__}"
            if options.engine == "ctranslate2" or options.precision == "int8":
                raise Unservable(f"{reason}. Leave the engine and precision at auto.") from error
            report(f"{reason}; using transformers, which is slower")
    if engine == "transformers":
        if options.precision == "int8":
            raise Unservable("The transformers engine has no int8. Choose another precision.")
        precision = options.precision  # Only the worker knows its device, so it resolves "auto".
    Record(
        model=name,
        engine=engine,
        precision=precision,
        beam_size=options.beam_size or profile.decoding["num_beams"],
        max_output_tokens=options.max_output_tokens,
        max_source_tokens=options.max_source_tokens,
        profile_folder=str(profile_folder),
        weights_folder=weights,
    ).save(folder)
    report(f"it translates as {family.value} on {engine}, at {precision} precision")


def _ctranslate2_precision(family: Family, options: Options) -> str:
    if importlib.util.find_spec("ctranslate2") is None:
        raise ValueError(f"it is not installed ({extras.pip_line('translation')})")
    import ctranslate2

    device = "cuda" if options.gpu and ctranslate2.get_cuda_device_count() else "cpu"
    supported = ctranslate2.get_supported_compute_types(device)
    if options.precision == "auto":
        half = "bfloat16" if family is Family.T5 else "float16"  # T5 overflows float16.
        best = "int8" if device == "cpu" else half
        return best if best in supported else "float32"
    if options.precision not in supported:
        raise ValueError(f"it has no {options.precision} on this {device} device")
    return options.precision


@contextmanager
def _reporting(doing: str, report: Report) -> Iterator[None]:
    """Report the time spent every few seconds, since the libraries give no progress."""
    started_s = time.monotonic()
    done = threading.Event()

    def tick() -> None:
        while not done.wait(_PROGRESS_INTERVAL_S):
            report(f"still {doing} ({time.monotonic() - started_s:.0f} s)")

    report(f"{doing}, which happens once")
    thread = threading.Thread(target=tick)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
