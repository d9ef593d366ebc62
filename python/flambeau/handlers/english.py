"""Clean and split English text, the way that the text classifier's vocabularies were built."""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Callable, Iterator, Sequence

CLEANUP_REGEX = re.compile(r"<.*?>|&([a-z0-9]+|#[0-9]{1,6}|#x[0-9a-f]{1,6});")

# An ending, what it stands for, and the words that take it.
_REGULAR_CONTRACTIONS = (
    ("n't", "not", "are could did does do had has have is may might must need ought should"),
    ("n't", "not", "was were would"),
    ("'d", "would", "he i it she that there they we you"),
    ("'d", "did", "how where"),
    ("'ll", "will", "he how i it she they we what who you"),
    ("'s", "is", "he how it she that there what when where who why"),
    ("'re", "are", "they we what you"),
    ("'ve", "have", "could i might must should so they to we what when where who why will would"),
    ("'ve", "have", "you"),
)
_EXPANSIONS = {
    **{
        stem + ending: f"{stem} {word}"
        for ending, word, stems in _REGULAR_CONTRACTIONS
        for stem in stems.split()
    },
    "can't": "cannot",
    "won't": "will not",
    "shan't": "shall not",
    "sha'n't": "shall not",
    "i'm": "i am",
    "let's": "let us",
    "so's": "so as",
    "ma'am": "madam",
    "o'clock": "of the clock",
    "y'all": "you all",
    "ain't": "is not",
    "'cause": "because",
}
CONTRACTIONS_PATTERN = re.compile(f"({'|'.join(_EXPANSIONS)})", re.IGNORECASE | re.ASCII)
_NEGATED_BEFORE_HAVE = ("ca", "could", "had", "may", "might", "must", "need", "ought", "sh", "wo")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _all_contractions() -> dict[str, str]:
    """Also the stacked forms, such as "wouldn't've", and the forms of "I" with a capital."""
    forms = {**_EXPANSIONS, "y'all'd": "you all would", "y'all're": "you all are"}
    forms["how'd'y"] = "how do you"
    for short, full in list(forms.items()):
        is_negated_modal = short.startswith(_NEGATED_BEFORE_HAVE) and short.endswith("n't")
        if is_negated_modal or full.endswith((" would", " will", "you all")):
            forms[f"{short}'ve"] = f"{full} have"
    capitals = {key.capitalize(): it.capitalize() for key, it in forms.items() if key[:2] == "i'"}
    return {**forms, **capitals}


CONTRACTION_MAP = _all_contractions()


def remove_html_tags(text: str) -> str:
    return CLEANUP_REGEX.sub("", text)


def expand_contractions(text: str) -> str:
    """Also drops every apostrophe that remains.

    A contraction keeps its first character, so "ain't" becomes "as not". That is wrong as English,
    but existing models were trained on these tokens.
    """
    expanded = CONTRACTIONS_PATTERN.sub(
        lambda match: match[0][0] + _EXPANSIONS[match[0].lower()][1:], text
    )
    return expanded.replace("'", "")


def remove_accented_characters(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def remove_punctuation(text: str) -> str:
    return text.translate(_NO_PUNCTUATION)


def split_basic_english(line: str) -> list[str]:
    """Lower-case words, with some punctuation marks as words of their own."""
    line = re.sub(r"<br />|[;:]", " ", line.lower().replace('"', ""))
    return re.sub(r"['.,()!?]", r" \g<0> ", line).split()


def get_tokenizer(
    tokenizer: str | Callable[[str], list[str]] | None, language: str = "en"
) -> Callable[[str], list[str]]:
    """The tokenizer named "basic_english", or `str.split` for None, or the given function."""
    if tokenizer is None:
        return str.split
    if callable(tokenizer):
        return tokenizer
    if (tokenizer, language) != ("basic_english", "en"):
        raise ValueError(
            f"There is no tokenizer {tokenizer!r} for {language!r}: "
            "use 'basic_english' with 'en', or pass a function"
        )
    return split_basic_english


def ngrams_iterator(token_list: Sequence[str], ngrams: int) -> Iterator[str]:
    """The tokens, then each pair of neighbours, and so on up to runs of `ngrams`."""
    yield from token_list
    for length in range(2, ngrams + 1):
        for start in range(len(token_list) - length + 1):
            yield " ".join(token_list[start : start + length])
