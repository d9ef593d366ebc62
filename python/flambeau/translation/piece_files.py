"""Describe the tokenizer of a checkpoint that has a SentencePiece file and no tokenizer.json.

A SentencePiece file has no tokens for languages. NLLB and mBART-50 were trained with fairseq, which
numbers the vocabulary like this, where N is the number of pieces in the file:

    <s> <pad> </s> <unk>    the file's pieces from its fourth    the languages    <mask>
     0    1    2     3      4 to N                               from N + 1       last

Left to itself, transformers either finds no languages or puts <mask> before them. Every language
would then have the id of the next one, and the model would translate into the wrong language.
"""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from flambeau import extras
from flambeau.files.checkpoint import Unservable, find_in
from flambeau.translation.families import VOCABULARY_FILES, Family, is_language, read_settings

#: Tokens by their ids, each with the fields that it has in tokenizer_config.json.
AddedTokens = dict[int, dict[str, Any]]

CURE = "Add the tokenizer.json that the model was trained with."

_FIRST = ("<s>", "<pad>", "</s>", "<unk>")
_MASK = "<mask>"
_LANGUAGES_MODULE = {
    Family.NLLB: "transformers.models.nllb.tokenization_nllb",
    Family.MBART50: "transformers.models.mbart50.tokenization_mbart50",
}


def lone_piece_file(folder: Path, family: Family) -> Path | None:
    """The SentencePiece file, if it has to take the place of a tokenizer.json."""
    names = VOCABULARY_FILES[family][0]
    if names[0] != "tokenizer.json" or (folder / names[0]).is_file():
        return None
    return folder / names[1]


def added_tokens(file: Path, family: Family) -> AddedTokens:
    """The tokens to add to the pieces in `file`. T5 has no tokens for languages, and gets none."""
    # Without protobuf, or with a damaged file, transformers would ask for tiktoken instead.
    if shortage := extras.shortage(["google.protobuf"], "translation"):
        raise Unservable(f"Reading its {file.name} needs protobuf, and {shortage}")
    first_id = _count_pieces(file) + 1
    if family is Family.T5:
        return {}

    listed = _listed_special_tokens(file.parent)
    languages = [name for name in listed if is_language(family, name)]
    # Ids that the checkpoint states come first, since a fine-tuned model was trained with them.
    stated = _stated_tokens(file.parent, family, listed)
    stated_names = {token["content"] for token in stated.values()}
    names = dict(enumerate(_FIRST))
    usual = importlib.import_module(_LANGUAGES_MODULE[family]).FAIRSEQ_LANGUAGE_CODES
    size = read_settings(find_in(file.parent), "config.json").get("vocab_size")
    if stated_names.isdisjoint(usual):
        # A model with no room for the usual languages can only have those that it lists.
        has_room = size is None or first_id + len(usual) <= size
        names.update(enumerate([*(usual if has_room else languages), _MASK], first_id))
    tokens = {
        id: {"content": name, "special": True}
        for id, name in names.items()
        if name not in stated_names
    }
    tokens.update(stated)

    ids = {token["content"]: id for id, token in tokens.items()}
    if unnumbered := [name for name in languages if name not in ids]:
        raise Unservable(f"Its files give no id for the language {unnumbered[0]}. {CURE}")
    return tokens


def _count_pieces(file: Path) -> int:
    import sentencepiece

    library: Any = sentencepiece
    try:
        return len(library.SentencePieceProcessor(model_file=str(file)))
    except (OSError, RuntimeError) as error:
        raise Unservable(
            f"Its {file.name} is not a SentencePiece model. Download that file again."
        ) from error


def _listed_special_tokens(folder: Path) -> list[str]:
    """The special tokens that the checkpoint names without giving their ids."""
    names = []
    for file in ("tokenizer_config.json", "special_tokens_map.json"):
        settings = read_settings(find_in(folder), file)
        for key in ("additional_special_tokens", "extra_special_tokens"):
            for token in settings.get(key) or ():
                names.append(token["content"] if isinstance(token, dict) else token)
    return list(dict.fromkeys(names))


def _stated_tokens(folder: Path, family: Family, listed: list[str]) -> AddedTokens:
    find = find_in(folder)
    if stated := read_settings(find, "tokenizer_config.json").get("added_tokens_decoder"):
        return {int(id): token for id, token in stated.items()}
    special = {*_FIRST, _MASK, *listed}
    return {
        id: {"content": name, "special": name in special or is_language(family, name)}
        for name, id in read_settings(find, "added_tokens.json").items()
    }
