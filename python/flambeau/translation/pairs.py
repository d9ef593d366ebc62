"""Which pairs of languages a model translates, and the tokens that ask for each."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from flambeau.translation import language_tags as tags
from flambeau.translation.families import Family
from flambeau.translation.languages import Language, Languages, UnknownLanguage
from flambeau.translation.profile import Profile

_DEFAULT_SOURCE = "eng_Latn"
_DEFAULT_TARGET = "kan_Knda"


class Pair(NamedTuple):
    source: Language
    target: Language
    before: list[int]  # The tokens that go before the text's own.
    after: list[int]
    prefix: list[int]  # What the output starts with.


class Pairs:
    def __init__(self, profile: Profile, model_name: str) -> None:
        self._profile = profile
        # Some mBART-50 models translate only from or into English, and only their name says so.
        is_mbart = profile.family == Family.MBART50.value
        from_english = is_mbart and "one-to-many" in model_name
        into_english = is_mbart and "many-to-one" in model_name
        self.sources = Languages(["en_XX"] if from_english else profile.sources)
        self.targets = Languages(["en_XX"] if into_english else profile.targets)
        # A Marian model may name a group, such as ROMANCE or mul, without listing its members.
        self._takes_any_source = profile.family == Family.MARIAN.value and any(
            map(_is_group, profile.sources)
        )

    def resolve(self, source_code: str, target_code: str) -> tuple[Language, Language]:
        """An empty code means the default. Raises `UnknownLanguage`."""
        if source_code:
            source = self._source(source_code)
        else:
            source = _default(self.sources, _DEFAULT_SOURCE, list(self.sources))
        prompts = self._profile.prompts.get(source.own)
        possible = [each for each in self.targets if prompts is None or each.own in prompts]
        if not target_code:
            others = [each for each in possible if each.code != source.code]
            return source, _default(self.targets, _DEFAULT_TARGET, others or possible)
        target = self.targets.resolve(target_code)
        if target not in possible:
            raise UnknownLanguage(
                f"The model does not translate {source.name} into {target_code!r}, {target.name}. "
                f"The choices are {', '.join(each.code for each in possible)}."
            )
        return source, target

    def framing(self, source: Language, target: Language) -> Pair:
        profile = self._profile
        own = next(iter(profile.sources)) if self._takes_any_source else source.own
        before, after = profile.sources[own]
        tag, prefix = profile.targets[target.own]
        prompt = profile.prompts[own][target.own] if profile.prompts else []
        return Pair(source, target, prompt + tag + before, after, prefix)

    def _source(self, code: str) -> Language:
        try:
            return self.sources.resolve(code)
        except UnknownLanguage:
            if self._takes_any_source and tags.parse(code):
                return next(iter(Languages([code])))
            raise


def _is_group(code: str) -> bool:
    tag = tags.parse(code)
    return tag is None or code in ("mul", "und") or "languages" in tags.name(tag).lower()


def _default(languages: Languages, code: str, possible: list[Language]) -> Language:
    with suppress(UnknownLanguage):
        if (wanted := languages.resolve(code)) in possible:
            return wanted
    return possible[0]
