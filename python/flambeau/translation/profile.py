"""What a worker needs to know about a checkpoint, in a form that it reads without transformers."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from flambeau.files.model_files import read_json

RECORD_FILE = "flambeau-translation.json"
PROFILE_FILE = "profile.json"


@dataclass(frozen=True)
class Profile:
    """A checkpoint's languages and special tokens. Languages are named by the model's own codes."""

    family: str
    #: What goes before and after a text's tokens, for each source language.
    sources: dict[str, tuple[list[int], list[int]]]
    #: What goes before the source, and what starts the output, for each target language.
    targets: dict[str, tuple[list[int], list[int]]]
    #: For a model that takes a prompt: its tokens, by source and target. No other pair works.
    prompts: dict[str, dict[str, list[int]]]
    controls: list[int]  # Control tokens, which no text encodes to and no output shows.
    start: int
    end: int
    padding: int
    unknown: int
    positions: int
    #: The checkpoint's decoding settings, by transformers' names.
    decoding: dict[str, Any]

    def save(self, folder: Path) -> None:
        (folder / PROFILE_FILE).write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(folder: Path) -> Profile:
        return Profile(**read_json(folder / PROFILE_FILE))


@dataclass(frozen=True)
class Record:
    """How one model is to run. It is saved in the model's folder, beside the checkpoint's links."""

    model: str
    engine: str
    precision: str
    beam_size: int
    max_output_tokens: int
    max_source_tokens: int
    profile_folder: str  # Absolute, or relative to the folder of links.
    weights_folder: str  # Empty for transformers, which reads the links.
    #: The precision for transformers if CTranslate2 fails on a GPU, or empty if that is an error.
    fallback_precision: str = ""

    def save(self, folder: Path) -> None:
        (folder / RECORD_FILE).write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(folder: Path) -> Record:
        return Record(**read_json(folder / RECORD_FILE))
