"""`nllb-batch`: translate a file of any size, one line out for each line in."""

from __future__ import annotations

import argparse
import os
import signal
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from io import FileIO
from typing import TYPE_CHECKING, Any

from flambeau import extras
from flambeau.commands.nllb import flags
from flambeau.commands.nllb.program import find_program
from flambeau.files.checkpoint import Unservable
from flambeau.translation.languages import UnknownLanguage
from flambeau.translation.options import Options
from flambeau.translation.text_lines import Unreadable, read_lines

if TYPE_CHECKING:
    from flambeau.translation.translator import Translator

_WARNINGS = {
    "truncated": "the translation was cut at the output limit; see --max-output-tokens.",
    "too_short": "the translation is much shorter than its source, so a part may be missing.",
    "lost": "the translation lacks a character that the model cannot write.",
}


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    if shortage := extras.shortage(extras.TRANSLATION, "translation"):
        sys.exit(f"nllb-batch: {shortage}")
    try:
        with _open_input(parser, arguments) as source:
            _run(arguments, source)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Unreadable as error:
        sys.exit(f"nllb-batch: {'stdin' if arguments.inp == '-' else arguments.inp}: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"nllb-batch: {error}. Run: {extras.pip_line('translation')}")
    except (UnknownLanguage, Unservable, OSError, RuntimeError) as error:
        sys.exit(f"nllb-batch: {error}")


def _run(arguments: argparse.Namespace, file: FileIO) -> None:
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Libraries print; stdout is for results.
        translator = _load(arguments)
        source, target = translator.pair(arguments.src_lang, arguments.tgt_lang)
        to_stdout = arguments.out == "-"
        out = stack.enter_context(open(1 if to_stdout else arguments.out, "wb"))
        hidden = file.isatty() or out.isatty()
        bar = stack.enter_context(_progress_bar(file, arguments.encoding, hidden))
        done = 0
        for lines in _groups(read_lines(file.read, arguments.encoding), arguments.batch_size):
            results = translator.translate(lines, source, target, True, arguments.max_src_chars)
            for text, flaws in results:
                done += 1
                out.write(text.replace("\r", " ").replace("\n", " ").encode() + b"\n")
                for field in sorted(flaw.value for flaw in flaws):
                    bar.write(f"nllb-batch: line {done}: {_WARNINGS[field]}", file=sys.stderr)
            out.flush()
            bar.update(len(lines))


def _load(arguments: argparse.Namespace) -> Translator:
    from flambeau.translation.translator import open_translator

    _count_cores()
    options = Options(gpu=_has_gpu(), **flags.decoding(arguments))
    return open_translator(arguments.model, options, lambda text: print(text, file=sys.stderr))


def _count_cores() -> None:
    """Give the engines the count that a server would give its workers."""
    if program := find_program():
        answer = subprocess.run([program, "_cores"], capture_output=True, text=True)
        os.environ["FLAMBEAU_CORES"] = answer.stdout.strip()


def _has_gpu() -> bool:
    if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        return False
    import torch  # This takes seconds, so first rule out machines that have no GPU.

    return torch.cuda.is_available()


def _groups(lines: Iterator[str], size: int) -> Iterator[list[str]]:
    """Group the lines by `size`. If a line is unreadable, yield the lines before it, then raise."""
    group: list[str] = []
    try:
        for line in lines:
            group.append(line.strip())
            if len(group) == size:
                yield group
                group = []
    except Unreadable:
        if group:
            yield group
        raise
    if group:
        yield group


def _progress_bar(file: FileIO, encoding: str | None, hidden: bool) -> Any:
    from tqdm import tqdm

    hidden = hidden or not sys.stderr.isatty()
    total = None if hidden else _count_lines(file, encoding)
    return tqdm(total=total, unit=" lines", disable=hidden, file=sys.stderr, dynamic_ncols=True)


def _count_lines(file: FileIO, encoding: str | None) -> int | None:
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return None
    start = file.tell()
    try:
        return sum(1 for _ in read_lines(file.read, encoding))
    except Unreadable:
        return None  # The error is reported when the translation reaches that line.
    finally:
        file.seek(start)


def _open_input(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> FileIO:
    """Open the input and check the output's path, so a mistake shows before the model loads."""
    try:
        file = FileIO(0 if arguments.inp == "-" else arguments.inp)
    except OSError as error:
        parser.error(f"cannot read {arguments.inp}: {error.strerror}")
    out = 1 if arguments.out == "-" else arguments.out
    if os.path.isfile(out) and os.path.samestat(os.fstat(file.fileno()), os.stat(out)):
        parser.error("the input and the output are the same file")
    if os.path.isdir(out):
        parser.error(f"cannot write {out}: it is a folder")
    if not os.path.isdir(os.path.dirname(arguments.out) or "."):
        parser.error(f"cannot write {out}: its folder does not exist")
    return file


def _encoding(name: str) -> str:
    try:
        "a".encode(name)  # Unlike `codecs.lookup`, this refuses codecs such as base64.
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{name!r} is not the name of a text encoding") from None
    return name


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nllb-batch", description="Translate text, one line out for each line in."
    )
    flags.add_model(parser, "--model-id")
    for short, long, side in (("-sl", "--src-lang", "input"), ("-tl", "--tgt-lang", "output")):
        parser.add_argument(
            short,
            long,
            required=True,
            metavar="CODE",
            help=f"the {side}'s language, as in deu_Latn, de or German",
        )
    parser.add_argument(
        "-i", "--inp", default="-", metavar="FILE", help="the text to read (default: -, stdin)"
    )
    parser.add_argument(
        "--encoding",
        type=_encoding,
        metavar="NAME",
        help="the input's encoding, such as cp1252 or shift_jis (default: UTF-8, UTF-16 or UTF-32)",
    )
    parser.add_argument(
        "-o", "--out", default="-", metavar="FILE", help="written as UTF-8 (default: -, stdout)"
    )
    parser.add_argument(
        "-msl",
        "--max-src-chars",
        type=flags.whole_number(1),
        default=512,
        metavar="N",
        help="a longer sentence is translated in parts, never cut (default: %(default)s)",
    )
    parser.add_argument(
        "-b",
        "--batch-size",
        type=flags.whole_number(1),
        default=10,
        metavar="N",
        help="lines translated together (default: %(default)s)",
    )
    flags.add_decoding(parser)
    return parser
