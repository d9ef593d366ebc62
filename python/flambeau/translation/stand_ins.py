"""Show the model a short stand-in for each protected piece, and put the pieces back afterwards.

"Hello {name}, you have %d messages." goes to the model as "Hello X1, you have X2 messages."
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import regex

from flambeau.translation.alphabet import Alphabet
from flambeau.translation.masking import MARK_MASK, WORD_MASK, Masked
from flambeau.translation.verbatim import Kind

# Models copy a capital with a number, as they would a product's name. The first of these letters
# that the sentence does not already use in that way is chosen.
_LETTERS = "XZQ"
_DIGITS = "0123456789"
# Pieces with no word between them share a stand-in, because models tend to drop one of a row.
_RUN = regex.compile(
    rf"([{WORD_MASK}{MARK_MASK}](?:[ ,./:*+=-]*+[{WORD_MASK}{MARK_MASK}])*+)", regex.VERSION1
)
_TAGS = (Kind.OPEN, Kind.CLOSE)
_WORDS = (Kind.WORD, Kind.ADDRESS, Kind.POSITIONAL)
_ENDS_IN_WORD = regex.compile(r"(?r)[\p{L}\p{M}\p{N}]*")
_STARTS_WITH_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]*")
_LONGER_ADDRESS = regex.compile(r"[-/_.:?#@&=+][A-Za-z0-9]|[/_]")
_LOOSE_PUNCTUATION = regex.compile(r"[\s.,;:!?)\]\u3001\u3002\uff01\uff0c\uff1f]*")


class Split(NamedTuple):
    """Text that is translated in parts. A gap, which is copied, stands before and after each."""

    gaps: list[str]
    parts: list[Masked]


class StandIns:
    """One sentence, with a stand-in for each run of its pieces."""

    def __init__(self, sentence: Masked, alphabet: Alphabet, has_word_spaces: bool) -> None:
        self._parts = sentence.cut(_RUN.split(sentence.text))
        self._texts = [part.text for part in self._parts[::2]]  # Before and after each run.
        self._runs = self._parts[1::2]
        self._has_word_spaces = has_word_spaces
        self._letter = _free_letter(sentence.text, alphabet) if self._runs else ""
        #: The text for the model, or None if the model has no stand-in for this sentence.
        self.prompt = None if self._letter is None else alphabet.respell(self._prompt())

    @property
    def everything(self) -> range:
        """The indexes of all the runs."""
        return range(len(self._runs))

    def faults(self, output: str) -> Collection[int]:
        """The runs whose stand-ins are lost, doubled, altered or misplaced in `output`."""
        texts, order = self._read(output)
        if not set(order) <= set(self.everything):
            return self.everything
        faults = {run for run in self.everything if order.count(run) != 1}
        for place, run in enumerate(order):
            is_address = self._runs[run].pieces[-1].kind is Kind.ADDRESS
            if is_address and _LONGER_ADDRESS.match(texts[place + 1]):
                faults.add(run)
        for kinds in (_TAGS, (Kind.POSITIONAL,)):
            ordered = [run for run in order if run not in faults and self._has(run, kinds)]
            faults.update(run for run, due in zip(ordered, sorted(ordered)) if run != due)
        return faults or self._emptied_tags(texts, order)

    def restore(self, output: str) -> str:
        """Put the pieces into an output that has no faults."""
        texts, order = self._read(output)
        for place, run in enumerate(order):
            pieces = self._runs[run].pieces
            before, after = texts[place].rstrip(), texts[place + 1].lstrip()
            was, now = (_last_word(text) for text in (self._texts[run], before))
            if self._touches(pieces[0].kind, Kind.CLOSE, self._texts[run][-1:], was, now):
                texts[place] = before
            was, now = (_first_word(text) for text in (self._texts[run + 1], after))
            if self._touches(pieces[-1].kind, Kind.OPEN, self._texts[run + 1][:1], was, now):
                texts[place + 1] = after
        runs = [self._runs[run].unmasked() for run in order]
        return "".join(text + run for text, run in zip(texts, [*runs, ""]))

    def split_at(self, runs: Collection[int], needs_spaces: bool) -> Split:
        """Cut the sentence at `runs`, so that the text around them can be translated without them.

        `needs_spaces` says that the target language has spaces between words and the source not.
        """
        gaps, parts = [""], []
        first = 0
        for run in (*sorted(runs), len(self._runs)):
            between = self._parts[first : 2 * run + 1]
            text = "".join(part.text for part in between)
            lead = _prefix(_LOOSE_PUNCTUATION, text) if first else ""
            body = text[len(lead) :].rstrip()
            whole = Masked(text, [piece for part in between for piece in part.pieces])
            left, middle, right = whole.cut([lead, body, text[len(lead) + len(body) :]])
            space = " " if needs_spaces and body else ""
            gaps[-1] += left.unmasked() + (space if first else "")
            parts.append(middle)
            gaps.append(right.unmasked())
            if run < len(self._runs):
                gaps[-1] += space + self._runs[run].unmasked()
            first = 2 * run + 2
        return Split(gaps, parts)

    def _prompt(self) -> str:
        parts = [self._texts[0]]
        for run, (before, after) in enumerate(zip(self._texts, self._texts[1:])):
            left = " " if _last_word(before) or before[-1:] in tuple(",.;:!?") else ""
            right = " " if _first_word(after) else ""
            parts.append(f"{left}{self._letter}{run + 1}{right}{after}")
        return "".join(parts)

    def _read(self, output: str) -> tuple[list[str], list[int]]:
        """The texts around the stand-ins of `output`, and the run that each stand-in names."""
        if not self._runs:
            return [output], []
        parts = regex.split(rf"{self._letter}([0-9]{{1,4}})", output)
        texts, order = parts[::2], [int(number) - 1 for number in parts[1::2]]
        for place in range(len(order)):
            # A stand-in that has grown into a longer word names no run.
            edges = texts[place][-1:] + texts[place + 1][:1]
            if any(char.isascii() and char.isalnum() for char in edges):
                order[place] = -1
        return texts, order

    def _has(self, run: int, kinds: Collection[Kind]) -> bool:
        return any(piece.kind in kinds for piece in self._runs[run].pieces)

    def _emptied_tags(self, texts: list[str], order: list[int]) -> set[int]:
        """The tags that had words on their inner side, and now have none."""
        emptied = set()
        for place, run in enumerate(order):
            pieces = self._runs[run].pieces
            for kind, piece, side in ((Kind.CLOSE, pieces[0], 0), (Kind.OPEN, pieces[-1], 1)):
                had, has = (
                    any(map(str.isalnum, text))
                    for text in (self._texts[run + side], texts[place + side])
                )
                if piece.kind is kind and had and not has:
                    emptied.add(run)
        return emptied

    def _touches(self, kind: Kind, inward: Kind, neighbour: str, was: str, now: str) -> bool:
        """Whether a run must touch the text on one side of it, as it did in the source.

        `kind` is that of the run's piece on this side, and `inward` is the kind of tag that belongs
        to this side. `neighbour` is the source's next character. `was` and `now` are the next word
        in the source and in the output.
        """
        if not neighbour or neighbour.isspace():
            return False
        if kind is inward:
            return True  # As in "<b>here</b>".
        if kind in _WORDS or not self._has_word_spaces:
            return bool(was) and was == now  # As in "{width}px", if the model kept the "px".
        # A mark that touched a word, as in "dogs🐶", touches the new one. A mark that touched only
        # punctuation, as in "</b>.", must not join a word that the model has put there.
        return bool(was) or not now


def _free_letter(text: str, alphabet: Alphabet) -> str | None:
    if not all(map(alphabet.knows, _DIGITS)):
        return None
    free = (letter for letter in _LETTERS if not regex.search(rf"(?i){letter}\d", text))
    return next(filter(alphabet.knows, free), None)


def _prefix(pattern: regex.Pattern[str], text: str) -> str:
    match = pattern.match(text)
    return match[0] if match else ""


def _first_word(text: str) -> str:
    return _prefix(_STARTS_WITH_WORD, text)


def _last_word(text: str) -> str:
    return _prefix(_ENDS_IN_WORD, text)
