"""Tell from a translation's length that the model has left out a part of the source."""

from __future__ import annotations

from flambeau.translation import segments
from flambeau.translation.pairs import Pair
from flambeau.translation.planner import Output

# Lengths are compared in tokens, which differ much less between languages than characters do.
_SUSPECT_RATIO = 0.9  # Below this, a translation must have as many sentences as its source.
_LEAST_RATIO = 1 / 3
_LEAST_RATIO_TOKENS_MIN = 12  # A short phrase may well be one word in another language.


def is_too_short(source: str, source_tokens: int, output: Output, pair: Pair) -> bool:
    if not output.text:
        return True
    ratio = output.tokens / source_tokens
    if ratio < _LEAST_RATIO and source_tokens >= _LEAST_RATIO_TOKENS_MIN:
        return True
    if ratio >= _SUSPECT_RATIO or not segments.marks_sentence_ends(pair.target):
        return False
    written = segments.split(output.text, pair.target, sentences=True).pieces
    return len(written) < len(segments.split(source, pair.source, sentences=True).pieces)
