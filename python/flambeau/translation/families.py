"""Tell from a checkpoint's JSON files which family of translation models it belongs to."""

from __future__ import annotations

import enum
import re
from typing import Any

from flambeau.files.checkpoint import Find, Unservable
from flambeau.files.model_files import read_json


class Family(enum.Enum):
    NLLB = "NLLB"
    M2M100 = "M2M100"
    MBART50 = "mBART-50"
    MARIAN = "Marian"
    T5 = "T5"


SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
#: A family needs one file of each group.
VOCABULARY_FILES: dict[Family, list[tuple[str, ...]]] = {
    Family.NLLB: [("tokenizer.json", "sentencepiece.bpe.model")],
    Family.M2M100: [("vocab.json",), ("sentencepiece.bpe.model",)],
    Family.MBART50: [("tokenizer.json", "sentencepiece.bpe.model")],
    Family.MARIAN: [("vocab.json",), ("source.spm",), ("target.spm",)],
    Family.T5: [("tokenizer.json", "spiece.model")],
}
_CODES = {Family.NLLB: r"[a-z]{3}_[A-Z][a-z]{3}", Family.MBART50: r"[a-z]{2}_[A-Z]{2}"}


def is_language(family: Family, token: str) -> bool:
    """Whether a token of NLLB or mBART-50 is a language's code."""
    return re.fullmatch(_CODES[family], token) is not None


def read_settings(find: Find, name: str) -> dict[str, Any]:
    """A JSON object, or nothing if the model has no such file."""
    path = find(name)
    settings = {} if path is None else read_json(path)
    if not isinstance(settings, dict):
        raise Unservable(f"Its {name} must hold a JSON object.")
    return settings


def detect_family(find: Find) -> Family:
    """The family of a model that is already known to be a translation model."""
    config = read_settings(find, "config.json")
    kind = config["model_type"]
    if kind in ("t5", "marian"):
        return Family.T5 if kind == "t5" else Family.MARIAN
    named = read_settings(find, "tokenizer_config.json").get("tokenizer_class")
    tokenizer = str(named or config.get("tokenizer_class") or "")
    if kind != "mbart":
        is_nllb = tokenizer.startswith("Nllb") if tokenizer else find("vocab.json") is None
        return Family.NLLB if is_nllb else Family.M2M100
    if not tokenizer.startswith("MBart50"):
        raise Unservable(
            f"Its tokenizer is {tokenizer or 'not named'}, and of the mBART models only mBART-50 "
            "translates without a handler. Write a handler.py for it, and serve that."
        )
    return Family.MBART50
