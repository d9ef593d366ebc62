"""Read a text file a line at a time, however it was saved."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Callable, Iterator

LINE_CHARS_MAX = 1_000_000
_CHUNK_BYTES = 65536

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32LE"),
    (codecs.BOM_UTF32_BE, "UTF-32BE"),
    (codecs.BOM_UTF16_LE, "UTF-16LE"),
    (codecs.BOM_UTF16_BE, "UTF-16BE"),
    (codecs.BOM_UTF8, "UTF-8"),
)
_LINE_END = re.compile(r"\r\n?|\n")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


class Unreadable(Exception):
    """The text names the line and the cause. Every earlier line has been delivered."""


def read_lines(read: Callable[[int], bytes], encoding: str | None = None) -> Iterator[str]:
    """The lines without their ends, each as soon as `read` has given all of it.

    Without an `encoding`, the text must be UTF-8, UTF-16 or UTF-32.
    """
    chunks = _chunks(read)
    head = next(chunks)
    codec = encoding or _unicode_encoding(head)
    name = codecs.lookup(codec).name.upper()
    number = 1
    rest = ""
    after_cr = False
    try:
        for text in _decode(itertools.chain([head], chunks), codec):
            if not text:
                continue
            *lines, rest = _LINE_END.split(rest + (text.removeprefix("\n") if after_cr else text))
            after_cr = text.endswith("\r")
            for line in lines:
                yield _checked(line, number)
                number += 1
            _checked(rest, number)
    except UnicodeDecodeError as error:
        raise Unreadable(
            f"line {number} is not {name} text (byte 0x{error.object[error.start]:02x}). "
            f"Name its encoding with --encoding{_suggestion(error.object)}."
        ) from None
    except UnicodeError as error:  # Such as UTF-16's complaint that there is no byte-order mark.
        raise Unreadable(f"line {number} is not {name} text: {error}.") from None
    if rest.lstrip("\ufeff"):
        yield _checked(rest, number)


def _checked(line: str, number: int) -> str:
    if len(line) > LINE_CHARS_MAX:
        raise Unreadable(f"line {number} has more than {LINE_CHARS_MAX:,} characters.")
    if "\0" in line:
        raise Unreadable(f"line {number} has a NUL character. Save the file as plain UTF-8 text.")
    return line.lstrip("\ufeff")  # Files joined with `cat` have marks on later lines too.


def _chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """The first chunk holds a whole line if it can, and the last is empty."""
    head = b""
    while chunk := read(_CHUNK_BYTES):
        head += chunk
        if b"\n" in chunk or len(head) >= _CHUNK_BYTES:
            break
    yield head
    if chunk:  # Never read after the end: a terminal would wait for a second Ctrl-D.
        yield from iter(lambda: read(_CHUNK_BYTES), b"")
    yield b""


def _decode(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """Yields all the text before an undecodable byte, and then raises."""
    decoder = codecs.getincrementaldecoder(encoding)()
    for chunk in chunks:
        _, mode = decoder.getstate()
        try:
            yield decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            decoder.setstate((b"", mode))  # `error.object` includes the bytes that were buffered.
            yield decoder.decode(error.object[: error.start])
            raise


def _suggestion(data: bytes) -> str:
    """The likeliest encoding, for a message. It is too often wrong to be used without asking."""
    import charset_normalizer

    whole_lines = data.rpartition(b"\n")[0] or data  # The chunk may end inside a character.
    guess = charset_normalizer.from_bytes(whole_lines).best()
    # On a few words, the library finds no language, and its guess is close to random.
    return f" (perhaps {guess.encoding})" if guess and guess.coherence > 0 else ""


def _unicode_encoding(head: bytes) -> str:
    """Which form of Unicode a file that starts with `head` is in.

    charset-normalizer cannot do this job. It takes short UTF-8 for UTF-16, swaps the byte order
    of UTF-16 that has no mark, and rules out the right encoding if `head` ends inside a character.
    """
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding

    for encoding, high in (("UTF-16LE", head[1::2]), ("UTF-16BE", head[::2])):
        if _looks_like_utf16(head, encoding, high):
            return encoding
    return "UTF-8"


def _looks_like_utf16(head: bytes, encoding: str, high: bytes) -> bool:
    """Whether `head` is UTF-16 with no byte-order mark. One stray NUL is not enough evidence.

    `high` has the bytes that would be the more significant half of each code unit.
    """
    # Most alphabets' high bytes are control characters that no 8-bit text has.
    if len(_CONTROL.findall(high)) * 2 > len(high):
        return True
    # Otherwise look at spaces and line ends, which in UTF-16 are each paired with a zero byte.
    paired = sum(map(head.decode(encoding, "replace").count, " \r\n"))
    blanks = sum(map(head.count, b" \r\n"))
    if paired * 2 > blanks:
        return True
    # In some Indic scripts and in Chinese, many bytes of letters equal a space or a line end, so a
    # smaller share of paired ones is enough there.
    is_indic = sum(byte <= 0x0D for byte in high) * 2 > len(high)
    is_not_utf8 = head.decode(errors="replace").count("\ufffd") * 20 > len(head)
    return (is_indic or is_not_utf8) and paired * 16 > blanks
