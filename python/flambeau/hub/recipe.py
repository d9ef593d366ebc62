"""Decide from a model's JSON files how to serve it. Imports no heavy library."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from flambeau.files.model_files import read_json

#: Gives the path of one of the model's files, or None if it has no such file.
Find = Callable[[str], Optional[Path]]

_ADVICE = "Write a handler.py for it, and serve that."
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_lasttoken": "lasttoken",
}


class Unservable(Exception):
    """Says why, in words for the user."""


class Task(enum.Enum):
    TEXT_CLASSIFICATION = "text-classification"
    TOKEN_CLASSIFICATION = "token-classification"
    IMAGE_CLASSIFICATION = "image-classification"
    EMBEDDINGS = "embeddings"
    TRANSLATION = "translation"


_HEADS = {
    "ForSequenceClassification": Task.TEXT_CLASSIFICATION,
    "ForTokenClassification": Task.TOKEN_CLASSIFICATION,
    "ForImageClassification": Task.IMAGE_CLASSIFICATION,
}
_TRANSLATORS = {
    "m2m_100": ("M2M100ForConditionalGeneration",),
    "mbart": ("MBartForConditionalGeneration",),
    "marian": ("MarianMTModel",),
    "t5": ("T5ForConditionalGeneration", "T5WithLMHeadModel"),
}


@dataclass(frozen=True)
class Recipe:
    task: Task
    # The rest is for embeddings.
    pooling: str = "mean"
    normalize: bool = False
    lower_case: bool = False
    tokens_max: int | None = None


def find_in(folder: Path) -> Find:
    return lambda name: folder / name if (folder / name).is_file() else None


def read_recipe(find: Find) -> Recipe:
    config = _read(find, "config.json")
    if not isinstance(config, dict) or "model_type" not in config:
        raise Unservable(f"It has no config.json for the transformers library. {_ADVICE}")
    if _names_code(config):
        raise Unservable(f"It needs code from the hub, which Flambeau never runs. {_ADVICE}")
    architecture = str((config.get("architectures") or ["not named"])[0])
    if architecture in _TRANSLATORS.get(str(config["model_type"]), ()):
        return Recipe(Task.TRANSLATION)
    for head, task in _HEADS.items():
        if head in architecture:
            return Recipe(task)
    modules = _read(find, "modules.json")
    is_for_text = "vocab_size" in config and not config.get("is_encoder_decoder")
    if modules and is_for_text:
        return _sentence_recipe(find, modules)
    is_bare = architecture.endswith("Model") and "LMHead" not in architecture
    if is_bare and is_for_text and "conv_dim" not in config:  # That one marks a speech model.
        return Recipe(Task.EMBEDDINGS)
    raise Unservable(
        f"Its architecture is {architecture}, and only text classification, token classification, "
        "embeddings, image classification and translation are served without a handler. "
        f"{_ADVICE}"
    )


def _read(find: Find, name: str) -> Any:
    path = find(name)
    return None if path is None else read_json(path)


def _names_code(config: dict[str, Any]) -> bool:
    """Custom classes, or kernels that transformers would fetch from a repository."""
    return any(
        (key == "auto_map" and value)
        or ("_implementation" in key and "/" in str(value))
        or (isinstance(value, dict) and _names_code(value))
        for key, value in config.items()
    )


def _sentence_recipe(find: Find, modules: list[dict[str, Any]]) -> Recipe:
    """For a model that the sentence-transformers library saved."""
    steps = [module["type"].rpartition(".")[2] for module in modules]
    if steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise Unservable(f"Its embedding steps ({', '.join(steps)}) are not supported. {_ADVICE}")
    folder = modules[1]["path"]
    pooling = _read(find, f"{folder}/config.json") if folder.replace("_", "").isalnum() else None
    modes = [
        value if key == "pooling_mode" else _POOLING_FLAGS.get(key, key)
        for key, value in (pooling or {}).items()
        if key.startswith("pooling_mode") and value
    ]
    if len(modes) != 1 or modes[0] not in _POOLING_FLAGS.values():
        raise Unservable(f"Its pooling ({modes}) is not supported. {_ADVICE}")
    text = _read(find, "sentence_bert_config.json") or {}
    return Recipe(
        Task.EMBEDDINGS,
        pooling=modes[0],
        normalize="Normalize" in steps,
        lower_case=bool(text.get("do_lower_case")),
        tokens_max=text.get("max_seq_length"),
    )
