"""A model's languages, and which of them a user's code means."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from flambeau.translation import language_tags as tags

_CODE_CHARS_MAX = 48
_LISTED_MAX = 6


class UnknownLanguage(ValueError):
    """The text is the whole message for the user."""


@dataclass(frozen=True)
class Language:
    # The NLLB-style code. It equals `own` if there is none, or another language has taken it.
    code: str
    own: str  # The code as the model spells it.
    name: str
    rtl: bool


class Languages:
    """The languages of one side of a model, in the order of `own_codes`."""

    def __init__(self, own_codes: Iterable[str]) -> None:
        parsed = {own: tags.parse(own) for own in own_codes}
        full = {own: _with_script(tag) for own, tag in parsed.items() if tag}
        scripts = Counter(tag.language for tag in set(full.values()))
        made = {own: Language(own, own, own, False) for own in parsed}
        self._by_tag: dict[tags.Tag, Language] = {}
        # Marian has tags such as `cmn` and `cmn_Hans`, or `fr` and `fr_CA`, side by side. The
        # plainest one that names its script gets the NLLB code.
        for own in sorted(full, key=lambda own: (parsed[own] != full[own], len(own))):
            tag = full[own]
            name = tags.name(tag if scripts[tag.language] > 1 else tag._replace(script=""))
            rtl = tag.script in tags.RIGHT_TO_LEFT_SCRIPTS
            if tag in self._by_tag:
                made[own] = Language(own, own, f"{name} [{own}]", rtl)
            else:
                made[own] = self._by_tag[tag] = Language("_".join(tag), own, name, rtl)
        self._all = list(made.values())
        self._by_text = {tags.fold(each.name): each for each in self._all}
        self._by_text.update({tags.fold(each.code): each for each in self._all})
        self._by_text.update({tags.fold(each.own): each for each in self._all})

    def __iter__(self) -> Iterator[Language]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def resolve(self, text: str) -> Language:
        """The language that an NLLB, ISO 639 or model's own code, or an English name, means."""
        text = text.strip()
        if len(text) > _CODE_CHARS_MAX:
            text = text[:_CODE_CHARS_MAX] + "..."
        found = self._by_text.get(tags.fold(text))
        if found:
            return found
        tag = tags.parse(text)
        if tag is None:
            raise UnknownLanguage(f"Unknown language code {text!r}.{self._advice(text, None)}")
        found = self._by_tag.get(_with_script(tag))
        if not found and not tag.script:
            found = self._in_any_script(tag.language)
        if found:
            return found
        raise UnknownLanguage(
            f"The model does not support {text!r}, {tags.name(tag)}.{self._advice(text, tag)}"
        )

    def _in_any_script(self, language: str) -> Language | None:
        return next((each for tag, each in self._by_tag.items() if tag.language == language), None)

    def _advice(self, text: str, tag: tags.Tag | None) -> str:
        if not self._all:
            return ""
        nearest = self._nearest(text, tag)
        advice = f" The nearest is {nearest.code} ({nearest.name})."
        if 1 < len(self._all) <= _LISTED_MAX:
            advice += f" The choices are {', '.join(each.code for each in self._all)}."
        return advice

    def _nearest(self, text: str, tag: tags.Tag | None) -> Language:
        """The same language in another script, else a close relative, else the closest spelling."""
        folded = tags.fold(text)
        tag = tag or tags.parse(folded.partition("_")[0])
        if tag:
            family = tags.macrolanguage(tag.language)
            related = self._in_any_script(tag.language) or self._in_any_script(family)
            if related:
                return related
            for other, language in self._by_tag.items():
                if tags.macrolanguage(other.language) == family:
                    return language

        def likeness(known: str) -> tuple[bool, float]:
            swapped = sorted(known) == sorted(folded)
            return swapped, difflib.SequenceMatcher(None, folded, known).ratio()

        return self._by_text[max(self._by_text, key=likeness)]


def _with_script(tag: tags.Tag) -> tags.Tag:
    return tag if tag.script else tag._replace(script=tags.usual_script(tag.language))
