"""Cut text into the sentences that a model translates, and put their translations back."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flambeau.translation import language_tags as tags
from flambeau.translation.languages import Language

# sentencex takes quadratic time on some text, so it sees a window at a time. A boundary counts
# only if the window holds some context on both sides of it.
_WINDOW_CHARS = 768
_CONTEXT_CHARS = 64
# sentencex keeps a quotation whole, and models drop sentences from a long one.
_QUOTATION_CHARS_MAX = 200
_WITHOUT_QUOTES = str.maketrans(dict.fromkeys("\"'()[]«»“”„\u2018\u2019「」『』\uff08\uff09", " "))

OBJECT = "\ufffc"  # Stands for something that is not text, and takes a word's place.
LINE = re.compile(r"[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
# The Tibetan and Khmer full stops, which sentencex does not know.
_OTHER_STOPS = re.compile("[\u0f0d\u0f0e\u17d4\u17d5]+")
_WIDE_STOPS = "\u3002\uff01\uff1f"
# Where to halve a text, best first: after a sentence, a clause, a word, a syllable.
_BREAKS = (
    re.compile(rf"[.!?\u061f\u06d4\u0964\u0f0d\u104b\u1362\u17d4]\s|[{_WIDE_STOPS}]"),
    re.compile(r"[,;:\u060c\u061b\u104a\u1363\u2013\u2014]\s|[\u3001\uff0c\uff1a\uff1b]"),
    re.compile(r"\s"),
    re.compile(r"[\u0f0b\u200b/-]"),
)
# The scripts that put no space between words or sentences.
_UNSPACED_SCRIPTS = ("Hani", "Hans", "Hant", "Hira", "Jpan", "Kana")
# These put no space between words, but do between sentences.
_UNSPACED_WORD_SCRIPTS = ("Khmr", "Laoo", "Mymr", "Thai", "Tibt")


@dataclass(frozen=True)
class Layout:
    sentences: list[str]  # The texts to translate. Each is stripped, and has a letter.
    gaps: list[str]  # The text before each sentence, and finally the text after the last.
    spaced: bool  # Whether the source's script puts spaces between sentences.

    def join(self, translations: Sequence[str], target: Language) -> str:
        """The text with each sentence replaced. Only the spaces between sentences may change."""
        if len(translations) != len(self.sentences):
            raise ValueError(
                f"{len(translations)} translations for {len(self.sentences)} sentences"
            )
        spaced = _is_spaced(target)
        parts = [self.gaps[0]]
        for index, translation in enumerate(translations):
            gap = self.gaps[index + 1]
            inner = index + 1 < len(self.sentences)
            if inner and translation != self.sentences[index]:
                if spaced and gap in ("", "\u3000"):
                    gap = " "
                elif self.spaced and not spaced and gap == " " and _is_wide(translation[-1:]):
                    gap = ""
            parts += (translation, gap)
        return "".join(parts)


def split(text: str, language: Language | None, sentences: bool) -> Layout:
    """Cut at line breaks and, if `sentences`, between sentences."""
    tag = tags.parse(language.code) if language else None
    code = tags.short_code(tag.language) if tag else "en"
    found, gaps = [], []
    done = 0
    for match in LINE.finditer(text):
        line = match[0]
        if not _has_letter(line):
            continue
        for start, end in _spans(line, _sentence_ends(line, code) if sentences else []):
            gaps.append(text[done : match.start() + start])
            found.append(line[start:end])
            done = match.start() + end
    gaps.append(text[done:])
    return Layout(found, gaps, language is None or _is_spaced(language))


def halve(text: str) -> tuple[str, str] | None:
    """Two stripped parts, neither empty, cut at the best break near the middle."""
    text = text.strip()
    middle = len(text) // 2
    # Keeping to the middle half bounds how often a text can be halved.
    first, last = max(len(text) // 4, 1), min(len(text) * 3 // 4 + 1, len(text) - 1)
    for pattern in _BREAKS:
        cuts = [match.end() for match in pattern.finditer(text, first, last)]
        if cuts:
            break
    else:
        cuts = [cut for cut in range(first, last + 1) if not _is_attached(text, cut)]
        # Text made only of combining marks has no good place to cut, so cut it in the middle.
        cuts = cuts or ([middle] if len(text) > _CONTEXT_CHARS else [])
    if not cuts:
        return None
    cut = min(cuts, key=lambda cut: abs(cut - middle))
    return text[:cut].rstrip(), text[cut:].lstrip()


def separator(target: Language) -> str:
    """What joins the translations of a halved text."""
    return " " if _is_spaced(target) else ""


def has_word_spaces(language: Language) -> bool:
    return not language.code.endswith(_UNSPACED_SCRIPTS + _UNSPACED_WORD_SCRIPTS)


def marks_sentence_ends(language: Language) -> bool:
    return not language.code.endswith(("Laoo", "Thai"))


def _spans(line: str, ends: list[int]) -> Iterator[tuple[int, int]]:
    """The stripped stretches between `ends`, less those with no letter."""
    start = 0
    for end in [*ends, len(line)]:
        stretch = line[start:end]
        if _has_letter(stretch):
            yield end - len(stretch.lstrip()), start + len(stretch.rstrip())
        start = end


def _sentence_ends(line: str, code: str) -> list[int]:
    ends = {*_windowed_ends(line, code), *(stop.end() for stop in _OTHER_STOPS.finditer(line))}
    for start, end in _spans(line, sorted(ends)):
        if end - start > _QUOTATION_CHARS_MAX:
            bare = line[start:end].translate(_WITHOUT_QUOTES)
            if bare != line[start:end]:
                ends.update(start + inner for inner in _windowed_ends(bare, code))
    # sentencex keeps "a.b" whole, but not if an object stands in for the b.
    ends = {end for end in ends if not line.startswith(f".{OBJECT}", end - 1)}
    # Move each end past any closing quotes and brackets, so that they stay with their sentence. An
    # end never moves past the next one, which keeps the time linear.
    moved = []
    limit = len(line)
    for end in sorted(ends, reverse=True):
        after = end
        while after < limit and _is_closing(line[after]):
            after += 1
        moved.append(after)
        limit = end
    return moved[::-1]


def _windowed_ends(line: str, code: str) -> Iterator[int]:
    import sentencex

    start = settled = 0
    while settled < len(line):
        window = line[start : start + _WINDOW_CHARS]
        is_last = start + len(window) == len(line)
        horizon = len(line) if is_last else start + _WINDOW_CHARS - _CONTEXT_CHARS
        # sentencex takes only valid Unicode. Its sentences are used only to find positions in the
        # line, so no text is lost if it alters them.
        window = window.encode(errors="replace").decode()
        offset = latest = 0
        for sentence in map(str.strip, sentencex.segment(code, window)):
            found = window.find(sentence, offset)
            if not sentence or found < 0:
                continue
            offset = found + len(sentence)
            if settled < start + offset <= horizon and window[offset:].strip():
                latest = offset
                yield start + offset
        # Starting at a sentence keeps quotation marks paired.
        start = start + latest if latest > _WINDOW_CHARS // 4 else horizon - _CONTEXT_CHARS
        settled = horizon


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def _is_spaced(language: Language) -> bool:
    return not language.code.endswith(_UNSPACED_SCRIPTS)


def _is_wide(char: str) -> bool:
    return bool(char) and unicodedata.east_asian_width(char) in "WF"


def _is_closing(char: str) -> bool:
    return char in "\"'" or unicodedata.category(char) in ("Pe", "Pf")


def _is_attached(text: str, index: int) -> bool:
    """Whether a cut before `index` would part a letter from its accent, or an emoji sequence."""
    return unicodedata.category(text[index])[0] == "M" or "\u200d" in text[index - 1 : index + 1]
