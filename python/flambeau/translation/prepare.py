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
from flambeau.files.checkpoint import Report, Unservable, find_in
from flambeau.translation import cache
from flambeau.translation.convert import convert
from flambeau.translation.export import export
from flambeau.translation.families import SETTINGS_FILES, VOCABULARY_FILES, Family, read_settings
from flambeau.translation.options import Options
from flambeau.translation.piece_files import lone_piece_file
from flambeau.translation.profile import Profile, Record

_PROGRESS_INTERVAL_S = 5
_NLLB_200_ENGLISH_ID = 256047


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
        cache.entry_name(
            (file for file in files if file.name in small), _tokenizer_suffix(folder, family)
        ),
        "reading its tokenizer",
        lambda destination: export(folder, family, destination),
    )
    profile = Profile.load(folder / profile_folder)
    _check_languages(folder, profile, report)
    may_fall_back = options.engine == "auto" and options.precision != "int8"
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
            if not may_fall_back:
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
        fallback_precision=options.precision if may_fall_back else "",
    ).save(folder)
    report(f"it translates as {family.value} on {engine}, at {precision} precision")


def _tokenizer_suffix(folder: Path, family: Family) -> str:
    # For such a checkpoint, release 0.1.0 could write a "tokenizer" entry in which every language
    # has the wrong id. Another name leaves that entry unread.
    if family is Family.NLLB and lone_piece_file(folder, family):
        return "tokenizer2"
    return "tokenizer"


def _check_languages(folder: Path, profile: Profile, report: Report) -> None:
    """Refuse ids that the weights lack, and warn of ids that are probably off by one."""
    size = read_settings(find_in(folder), "config.json").get("vocab_size")
    ids = {code: id for code, (tag, prefix) in profile.targets.items() for id in tag + prefix}
    for code, id in ids.items():
        if size is not None and id >= size:
            raise Unservable(
                f"Its tokenizer gives {code} the id {id}, but the model has only {size} tokens. "
                "Use the tokenizer files that the model was trained with."
            )
    # transformers saves such ids after it has read NLLB-200 without its tokenizer.json. They are
    # right for a model that was then trained with them, so they cannot be refused.
    if ids.get("eng_Latn") == _NLLB_200_ENGLISH_ID + 1:
        report(
            f"its tokenizer gives eng_Latn the id {ids['eng_Latn']}, where NLLB-200 has "
            f"{_NLLB_200_ENGLISH_ID}; if it translates into the wrong language, use NLLB-200's own "
            "tokenizer files"
        )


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
