"""Ask transformers once about a checkpoint, and save its profile and its tokenizer."""

from __future__ import annotations

import json
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

from flambeau.files.checkpoint import Unservable, find_in
from flambeau.translation import codec, piece_files
from flambeau.translation.families import Family, is_language, read_settings
from flambeau.translation.profile import Profile

NO_CODE = {"trust_remote_code": False, "local_files_only": True}

_TOKENIZERS = {
    Family.NLLB: "NllbTokenizerFast",
    Family.M2M100: "M2M100Tokenizer",
    Family.MBART50: "MBart50TokenizerFast",
    Family.MARIAN: "MarianTokenizer",
    Family.T5: "T5TokenizerFast",
}
_DECODING = {
    "num_beams": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "bad_words_ids": None,
    "renormalize_logits": False,
}
_T5_TASKS = {
    f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "}
    for code, name in (("de", "German"), ("fr", "French"), ("ro", "Romanian"))
}


def import_transformers() -> Any:
    import transformers

    library: Any = transformers
    library.logging.disable_progress_bar()  # It would be drawn in the log.
    return library


def export(folder: Path, family: Family, destination: Path) -> None:
    tokenizer = _load_tokenizer(folder, family)
    profile = _profile(folder, family, tokenizer)
    if not profile.sources or not profile.targets:
        raise Unservable("Its tokenizer names no languages.")
    profile.save(destination)
    if family is Family.MARIAN:
        target_ids = tokenizer.target_encoder if tokenizer.separate_vocabs else None
        files = (folder / "source.spm", folder / "target.spm")
        _save_pieces(files, tokenizer.encoder, target_ids, destination)
    elif family is Family.M2M100:
        files = (folder / "sentencepiece.bpe.model",) * 2
        _save_pieces(files, tokenizer.encoder, None, destination)
    else:
        _save_tokenizer(tokenizer, profile, destination)


def _load_tokenizer(folder: Path, family: Family) -> Any:
    library = import_transformers()
    name = _TOKENIZERS[family]
    given: dict[str, Any] = {}
    if int(library.__version__.partition(".")[0]) >= 5:
        name = name.removesuffix("Fast")  # From version 5 the plain name is the fast tokenizer.
    else:
        # Version 5 saves a list under this key, where version 4 fails on anything but a mapping.
        extra = read_settings(find_in(folder), "tokenizer_config.json").get("extra_special_tokens")
        if isinstance(extra, list):
            given.update(extra_special_tokens={}, additional_special_tokens=extra)
    file = piece_files.lone_piece_file(folder, family)
    added = piece_files.added_tokens(file, family) if file else {}
    if added:
        given["added_tokens_decoder"] = added
    with warnings.catch_warnings():
        # Marian's tokenizer asks for a package that it does not use.
        warnings.simplefilter("ignore")
        tokenizer = getattr(library, name).from_pretrained(folder, **given, **NO_CODE)
    # transformers keeps the order of these tokens, but closes any gap between their ids.
    for id, token in added.items():
        if (found := tokenizer.convert_tokens_to_ids(token["content"])) != id:
            raise Unservable(
                f"Its token {token['content']} should have the id {id}, but its tokenizer gives it "
                f"{found}. {piece_files.CURE}"
            )
    return tokenizer


def _profile(folder: Path, family: Family, tokenizer: Any) -> Profile:
    config = read_settings(find_in(folder), "config.json")
    settings = {**config, **read_settings(find_in(folder), "generation_config.json")}
    end = tokenizer.eos_token_id
    tags = _language_tokens(family, tokenizer)
    prompts: dict[str, dict[str, list[int]]] = {}
    sources: dict[str, tuple[list[int], list[int]]]
    targets: dict[str, tuple[list[int], list[int]]]
    if family is Family.T5:
        for source, target, task in _t5_tasks(config):
            prompt = tokenizer.encode(task["prefix"].strip(), add_special_tokens=False)
            prompts.setdefault(source, {})[target] = prompt
            settings.update(task)
        sources = {source: ([], [end]) for source in prompts}
        targets = {target: ([], []) for row in prompts.values() for target in row}
    elif family is Family.MARIAN:
        sources = {code: ([], [end]) for code in _marian_codes(tokenizer.source_lang)}
        targets = {code: ([tag], []) for code, tag in tags.items()}
        targets = targets or {_marian_codes(tokenizer.target_lang)[0]: ([], [])}
    else:
        is_last = family is Family.NLLB and tokenizer.legacy_behaviour
        sources = {code: ([], [end, t]) if is_last else ([t], [end]) for code, t in tags.items()}
        targets = {code: ([], [tag]) for code, tag in tags.items()}
    added = [id for id, token in tokenizer.added_tokens_decoder.items() if token.special]
    start = settings.get("decoder_start_token_id")
    if start is None:
        start = tokenizer.pad_token_id if family in (Family.T5, Family.MARIAN) else end
    return Profile(
        family=family.value,
        sources=sources,
        targets=targets,
        prompts=prompts,
        controls=sorted({*tokenizer.all_special_ids, *added, *tags.values()}),
        start=start,
        end=end,
        padding=tokenizer.pad_token_id,
        unknown=tokenizer.unk_token_id,
        positions=config.get("max_position_embeddings") or config.get("n_positions") or 512,
        decoding={k: v if settings.get(k) is None else settings[k] for k, v in _DECODING.items()},
    )


def _language_tokens(family: Family, tokenizer: Any) -> dict[str, int]:
    if family is Family.T5:
        return {}
    if family is Family.M2M100:
        return dict(tokenizer.lang_code_to_id)
    if family is Family.MARIAN:
        pieces = tokenizer.encoder.items()
        return {piece[2:-2]: id for piece, id in pieces if re.fullmatch(r">>\w+<<", piece)}
    added = sorted(tokenizer.added_tokens_decoder.items())
    return {t.content: id for id, t in added if is_language(family, t.content)}


def _marian_codes(named: str | None) -> list[str]:
    """A checkpoint that names no language gets ISO's code for an undetermined one."""
    return (named or "und").split("+")


def _t5_tasks(config: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    for tasks in (config.get("task_specific_params") or {}, _T5_TASKS):
        found = []
        for key, task in tasks.items():
            codes = re.fullmatch(r"translation_(\w+)_to_(\w+)", key)
            if codes and task.get("prefix"):
                names = re.fullmatch(r"translate (\w+) to (\w+): ?", task["prefix"]) or codes
                found.append((names[1], names[2], task))
        if found:
            break
    return found


def _save_tokenizer(tokenizer: Any, profile: Profile, destination: Path) -> None:
    """Save a tokenizer in which no text spells a control token."""
    saved = json.loads(tokenizer.backend_tokenizer.to_str())
    saved.update(post_processor=None, padding=None, truncation=None)
    controls = set(profile.controls)
    model = saved["model"]
    if model["type"] == "Unigram":
        # A Unigram model's pieces include the control tokens. Add a space to each, so that it can
        # never match: the tokenizer turns every space in a text into ▁ first.
        for id in controls.intersection(range(len(model["vocab"]))):
            model["vocab"][id][0] += " "
        for token in saved["added_tokens"]:
            token["content"] += " " * (token["id"] in controls)
    else:
        merges = [m.split(" ") if isinstance(m, str) else m for m in model["merges"]]
        model["merges"] = [m for m in merges if model["vocab"].get("".join(m)) not in controls]
    # The control tokens stay in this list, since the ids of the other added tokens follow theirs.
    for token in saved["added_tokens"]:
        token["special"] = token["id"] in controls
    (destination / codec.TOKENIZER_FILE).write_text(json.dumps(saved))


def _save_pieces(
    files: tuple[Path, ...],
    source_ids: dict[str, int],
    target_ids: dict[str, int] | None,
    destination: Path,
) -> None:
    for file, name in zip(files, codec.PIECE_MODEL_FILES):
        shutil.copyfile(file, destination / name)
    (destination / codec.PIECE_IDS_FILE).write_text(json.dumps([source_ids, target_ids]))
