"""Read a language code in any of the models' styles, by IANA's registry as langcodes ships it."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

# Codes that mean the same language to a translator, and the one that NLLB uses. Most pair a
# macrolanguage with its standard written form.
_SAME = {
    "ara": "arb", "aym": "ayr", "aze": "azj", "cmn": "zho", "din": "dik", "ekk": "est",
    "fas": "pes", "fil": "tgl", "ful": "fuv", "gug": "grn", "kau": "knc", "kur": "kmr",
    "lav": "lvs", "mlg": "plt", "mon": "khk", "msa": "zsm", "nep": "npi", "nor": "nob",
    "ori": "ory", "orm": "gaz", "pus": "pbt", "que": "quy", "sqi": "als", "swa": "swh",
    "tmh": "taq", "uzb": "uzn", "yid": "ydd",
}  # fmt: skip

# Where the registry's first name is not the one that people look for.
_NAMES = {
    "acq": "Ta'izzi-Adeni Arabic", "als": "Albanian", "arb": "Arabic", "ayr": "Aymara",
    "azj": "Azerbaijani", "dik": "Dinka", "ell": "Greek", "gaz": "Oromo", "hat": "Haitian Creole",
    "ilo": "Ilocano", "kac": "Jingpho", "khk": "Mongolian", "kir": "Kyrgyz", "knc": "Kanuri",
    "lim": "Limburgish", "lug": "Luganda", "lus": "Mizo", "nso": "Northern Sotho",
    "pan": "Punjabi", "pbt": "Pashto", "pes": "Persian", "plt": "Malagasy", "quy": "Quechua",
    "fuv": "Fulah", "uig": "Uyghur", "uzn": "Uzbek", "ydd": "Yiddish", "zsm": "Malay",
    "lvs": "Latvian", "ace": "Acehnese", "yue": "Cantonese", "ron": "Romanian",
}  # fmt: skip
_SCRIPT_NAMES = {"Arab": "Arabic script", "Hans": "Simplified", "Hant": "Traditional"}

# Where NLLB differs from the script that langcodes thinks likely.
_USUAL_SCRIPTS = {"ajp": "Arab", "kor": "Hang"}
# NLLB labels Santali `Beng`, but writes it in Ol Chiki.
_SAME_SCRIPTS = {("kor", "Kore"): "Hang", ("sat", "Olck"): "Beng"}
_TRADITIONAL_REGIONS = ("hk", "mo", "tw")
RIGHT_TO_LEFT_SCRIPTS = ("Adlm", "Arab", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa")

_TAG = re.compile(r"([a-z]{2,3})(?:_([a-z]{4}))?(?:_([a-z]{2}|[0-9]{3}))?")


class Tag(NamedTuple):
    language: str  # ISO 639-3.
    script: str  # ISO 15924, or empty if none was given.


@dataclass
class _Registry:
    codes: dict[str, str] = field(default_factory=dict)  # Maps any ISO 639 code to its 639-3 code.
    names: dict[str, str] = field(default_factory=dict)
    by_name: dict[str, str] = field(default_factory=dict)
    short_codes: dict[str, str] = field(default_factory=dict)
    macrolanguages: dict[str, str] = field(default_factory=dict)
    scripts: dict[str, str] = field(default_factory=dict)


def fold(text: str) -> str:
    """The form in which codes and names are compared."""
    return text.strip().strip("<>_").casefold().replace("-", "_")


def parse(text: str) -> Tag | None:
    """What a code or an English name stands for, if it is a real language."""
    registry = _registry()
    folded = fold(text)
    match = _TAG.fullmatch(folded)
    if not match or match[1] not in registry.codes:
        named = registry.by_name.get(folded)
        return Tag(named, "") if named else None
    language, script = registry.codes[match[1]], (match[2] or "").title()
    if script and script not in registry.scripts:
        return None
    if language == "zho" and not script and match[3] in _TRADITIONAL_REGIONS:
        script = "Hant"
    return Tag(language, _SAME_SCRIPTS.get((language, script), script))


def usual_script(language: str) -> str:
    import langcodes

    if language in _USUAL_SCRIPTS:
        return _USUAL_SCRIPTS[language]
    likely = langcodes.Language.make(language=short_code(language)).maximize().script or "Latn"
    return _SAME_SCRIPTS.get((language, likely), likely)


def short_code(language: str) -> str:
    """The ISO 639-1 code where there is one, else `language`."""
    return _registry().short_codes.get(language, language)


def macrolanguage(language: str) -> str:
    """A key that closely related languages, such as the varieties of Arabic, share."""
    return _registry().macrolanguages.get(language, language)


def name(tag: Tag) -> str:
    registry = _registry()
    if not tag.script:
        return registry.names[tag.language]
    script = _SCRIPT_NAMES.get(tag.script, registry.scripts[tag.script])
    return f"{registry.names[tag.language]} ({script})"


@functools.cache
def _registry() -> _Registry:
    import langcodes
    from langcodes.registry_parser import parse_registry

    registry = _Registry()
    macrolanguages = {}
    for entry in parse_registry():  # type: ignore[no-untyped-call]
        subtag = entry.get("Subtag", "")
        if entry["Type"] not in ("language", "script") or not subtag.isalpha():
            continue
        names = [text.partition(" (")[0] for text in entry["Description"]]
        if entry["Type"] == "script":
            registry.scripts[subtag] = names[0]
            continue
        codes = [subtag]
        if len(subtag) == 2:
            current = langcodes.Language.make(language=entry.get("Preferred-Value", subtag))
            codes = [current.to_alpha3(), current.to_alpha3("B"), subtag]
        language = _SAME.get(codes[0], codes[0])
        registry.codes.update(dict.fromkeys(codes, language))
        if len(subtag) == 2 and "Preferred-Value" not in entry:
            registry.short_codes.setdefault(language, subtag)
        if language == codes[0]:
            registry.names.setdefault(language, names[0])
        for text in names:
            registry.by_name.setdefault(fold(text), language)
        if "Macrolanguage" in entry:
            macrolanguages[language] = entry["Macrolanguage"]
    registry.macrolanguages = {key: registry.codes[code] for key, code in macrolanguages.items()}
    registry.codes["ns"] = "nso"  # M2M100 uses this code, which is in no standard.
    registry.names.update(_NAMES)
    registry.by_name.update({fold(text): language for language, text in _NAMES.items()})
    return registry
