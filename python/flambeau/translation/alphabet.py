"""Find the characters that a model's tokenizer cannot give back."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterator

import regex

from flambeau.translation.codec import Codec
from flambeau.translation.verbatim import ESCAPED_APOSTROPHE, UNSPACED, Kind, Span

_REMEMBERED = 65_536
_GRAPHEME_CHARS_MAX = 32
# A grapheme is what a reader sees as one character, such as a letter with its accents.
_GRAPHEME = regex.compile(r"\X")
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Variation_Selector}]")
# Tokenizers also flatten these forms, but then the meaning changes: m² is not m2.
_MEANINGFUL_FORMS = ("<circle>", "<font>", "<fraction>", "<square>", "<sub>", "<super>")
_MICRO_SIGN = "\u00b5"

_SPELLINGS = {**dict.fromkeys("`\u00b4\u02bc\u2018\u2019", "'"), "\u2010": "-", "\u2011": "-"}
_JOINER = regex.compile(f"[{''.join(_SPELLINGS)}]|{ESCAPED_APOSTROPHE}")
_INSIDE_WORD = regex.compile(rf"(?<=[\p{{L}}\p{{M}}])(?:{_JOINER.pattern}|\p{{Cf}})(?=\p{{L}})")


def _both_ways(pattern: str) -> tuple[regex.Pattern[str], regex.Pattern[str]]:
    """The pattern for matching backwards from a place, and for matching forwards."""
    return regex.compile(f"(?rV1){pattern}"), regex.compile(f"(?V1){pattern}")


# What stays with an unknown character: the rest of a name, and the number or unit beside a sign.
# A word may begin with a number and a dot, as the Spanish "3.º" does.
_REST_OF_WORD = _both_ways(r"(?:\d+\.)?[\p{L}\p{M}\p{N}\p{Cf}]*")
_REST_OF_SPACED_WORD = _both_ways(rf"[[\p{{L}}\p{{M}}\p{{N}}\p{{Cf}}]--[{UNSPACED}]]*")
_OPERAND = _both_ways(r"(?:\d+(?:[.,]\d+)*)?(?:(?<!\p{L})[A-Za-z]{1,2}(?![\p{L}\p{M}]))?")


class Alphabet:
    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._is_known = functools.lru_cache(_REMEMBERED)(self._probe)

    def knows(self, grapheme: str) -> bool:
        return len(grapheme) <= _GRAPHEME_CHARS_MAX and self._is_known(grapheme)

    def find_unknown(self, text: str, has_word_spaces: bool) -> Iterator[Span]:
        """The stretches of one line that the tokenizer would lose or alter, in order."""
        graphemes = set(text if text.isascii() else _GRAPHEME.findall(text))
        unknown = {grapheme for grapheme in graphemes if not self.knows(grapheme)}
        if not unknown:
            return
        done = 0
        for match in _GRAPHEME.finditer(text):
            start, end = match.span()
            if match[0] not in unknown or start < done or _INSIDE_WORD.match(text, start):
                continue
            category = unicodedata.category(match[0][0])[0]
            if category in "LSN":
                word = _REST_OF_WORD if has_word_spaces else _REST_OF_SPACED_WORD
                before, after = word if category == "L" else _OPERAND
                # The search backwards starts at `done`, so no character is read twice.
                if found := before.match(text, done, start):
                    start = found.start()
                if found := after.match(text, end):
                    end = found.end()
            is_word = category == "L" or end - start > len(match[0])
            yield Span(start, end, Kind.WORD if is_word else Kind.MARK)
            done = end

    def respell(self, text: str) -> str:
        """Write in ASCII the unknown apostrophes and hyphens that `find_unknown` left in words."""

        def spelling(match: regex.Match[str]) -> str:
            sign = match[0]
            return sign if sign in _SPELLINGS and self.knows(sign) else _SPELLINGS.get(sign, "'")

        return _JOINER.sub(spelling, text)

    def _probe(self, grapheme: str) -> bool:
        category = unicodedata.category(grapheme[0])
        if category == "Zs" and len(grapheme) == 1:
            return True
        if category[0] in "LM":  # Joiners and variation selectors only shape a letter.
            grapheme = grapheme[0] + _INVISIBLE.sub("", grapheme[1:])
        said = self._codec.restate(grapheme)
        if not said:
            return False
        if unicodedata.normalize("NFC", said) == unicodedata.normalize("NFC", grapheme):
            return True
        form = unicodedata.decomposition(grapheme[0])
        if form.startswith(_MEANINGFUL_FORMS) or grapheme == _MICRO_SIGN:
            return False
        # Another way to write the same letter, digit or punctuation loses nothing. Examples are
        # the ligature of f and i, a full-width 5, and three dots for an ellipsis.
        is_same = unicodedata.normalize("NFKC", said) == unicodedata.normalize("NFKC", grapheme)
        return category[0] == "P" or (is_same and (category[0] in "LM" or category == "Nd"))
