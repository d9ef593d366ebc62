"""Replace each protected piece of a text with one character, called its mask.

The masked text can then be cut into sentences, and no cut falls inside a piece.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

from flambeau.translation import segments, verbatim
from flambeau.translation.alphabet import Alphabet
from flambeau.translation.verbatim import Kind, Span

WORD_MASK = segments.OBJECT
# This mask counts as a space. So a tag or an emoji at the edge of a sentence stays outside it,
# and the model never sees it.
MARK_MASK = "\u205f"
_BREAK_MASK = "\x1e"  # This one counts as a line break.
_MASK = regex.compile(f"[{WORD_MASK}{MARK_MASK}{_BREAK_MASK}]")
_KIND_OF_MASK = {WORD_MASK: Kind.WORD, MARK_MASK: Kind.MARK, _BREAK_MASK: Kind.BREAK}
_SENTENCE_GOES_ON = regex.compile(r" ?\p{Ll}")


class Piece(NamedTuple):
    text: str
    kind: Kind


class Masked(NamedTuple):
    text: str
    pieces: list[Piece]  # One for each mask in the text.

    def cut(self, parts: Iterable[str]) -> list[Masked]:
        """Give each part its pieces. `parts` follow each other, and together have every mask."""
        cut, done = [], 0
        for part in parts:
            count = len(_MASK.findall(part)) if self.pieces else 0
            cut.append(Masked(part, self.pieces[done : done + count]))
            done += count
        assert done == len(self.pieces)
        return cut

    def unmasked(self) -> str:
        pieces = iter(self.pieces)
        return _MASK.sub(lambda _: next(pieces).text, self.text) if self.pieces else self.text


def mask(text: str, alphabet: Alphabet, has_word_spaces: bool) -> Masked:
    parts: list[str] = []
    pieces: list[Piece] = []

    def keep(stretch: str) -> None:
        """A mask character that the user wrote becomes a piece, whose text is that character."""
        parts.append(stretch)
        pieces.extend(Piece(char, _KIND_OF_MASK[char]) for char in _MASK.findall(stretch))

    done = 0
    for line in segments.LINE.finditer(text):
        for span in _spans(line[0], alphabet, has_word_spaces):
            start, end = line.start() + span.start, line.start() + span.end
            keep(text[done:start])
            parts.append(_mask_for(span.kind, text, end))
            pieces.append(Piece(text[start:end], span.kind))
            done = end
    keep(text[done:])
    return Masked("".join(parts), pieces)


def _spans(line: str, alphabet: Alphabet, has_word_spaces: bool) -> Iterator[Span]:
    done = 0
    for span in (*verbatim.find(line), None):
        between = line[done : span.start if span else None]
        for start, end, kind in alphabet.find_unknown(between, has_word_spaces):
            yield Span(done + start, done + end, kind)
        if span:
            yield span
            done = span.end


def _mask_for(kind: Kind, text: str, end: int) -> str:
    if kind is Kind.BREAK:
        return _BREAK_MASK
    # In "¥ is a currency", the sentence needs the sign as its subject.
    is_mark = kind is Kind.MARK and not _SENTENCE_GOES_ON.match(text, end)
    return MARK_MASK if is_mark or kind in (Kind.OPEN, Kind.CLOSE) else WORD_MASK
