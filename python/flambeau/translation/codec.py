"""Turn text into token ids and back, with tokenizers that never change once loaded."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol

from flambeau.files.model_files import read_json
from flambeau.translation.families import Family
from flambeau.translation.profile import Profile

TOKENIZER_FILE = "tokenizer.json"
PIECE_MODEL_FILES = ("source.spm", "target.spm")
PIECE_IDS_FILE = "ids.json"


class Codec(Protocol):
    def encode(self, text: str) -> list[int]:
        """The text's ids. Text that spells a control token, such as </s>, never becomes one.

        The only control token that can appear is the one for an unknown piece.
        """

    def decode(self, ids: list[int]) -> str:
        """Leaves control tokens out."""

    def restate(self, text: str) -> str:
        """The text as the model reads it, or nothing if a part of it is unknown to the model."""


def load_codec(folder: Path, profile: Profile) -> Codec:
    codec = (_Tokenizer if (folder / TOKENIZER_FILE).exists() else _Pieces)(folder, profile)
    return _MosesPunctuation(codec) if profile.family == Family.NLLB.value else codec


class _Tokenizer:
    def __init__(self, folder: Path, profile: Profile) -> None:
        import tokenizers

        self._tokenizer: Any = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        # Treat a special token's name as ordinary text.
        self._tokenizer.encode_special_tokens = True
        self._controls = frozenset(profile.controls)
        self._unknown = profile.unknown

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode([id for id in ids if id not in self._controls])).strip()

    def restate(self, text: str) -> str:
        ids = self.encode(text)
        return "" if self._unknown in ids else self.decode(ids)


class _Pieces:
    """SentencePiece, with the pieces numbered by a table of the checkpoint's own."""

    def __init__(self, folder: Path, profile: Profile) -> None:
        import sentencepiece

        library: Any = sentencepiece
        self._source, self._target = (
            library.SentencePieceProcessor(model_file=str(folder / name))
            for name in PIECE_MODEL_FILES
        )
        source_ids, target_ids = read_json(folder / PIECE_IDS_FILE)
        controls = set(profile.controls)
        self._unknown = profile.unknown
        self._ids = {piece: id for piece, id in source_ids.items() if id not in controls}
        names = {piece for piece, id in source_ids.items() if id in controls}
        self._pieces = {id: p for p, id in (target_ids or source_ids).items() if p not in names}

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(p, self._unknown) for p in self._source.encode(text, out_type=str)]

    def decode(self, ids: list[int]) -> str:
        pieces = [self._pieces[id] for id in ids if id in self._pieces]
        # A piece that only the source's model knows keeps its word-start mark, so replace that.
        return str(self._target.decode_pieces(pieces)).replace("▁", " ").strip()

    def restate(self, text: str) -> str:
        pieces = self._source.encode(text, out_type=str)
        is_known = all(piece in self._ids for piece in pieces)
        return "".join(pieces).replace("▁", " ").strip() if is_known else ""


class _MosesPunctuation:
    """NLLB was trained on text that Moses had normalised, so it knows no curly quotes or dashes."""

    def __init__(self, codec: Codec) -> None:
        import sacremoses

        self._codec = codec
        # The rule for numbers would turn the no-break space of "10 000" into a decimal point.
        self._normalize = sacremoses.MosesPunctNormalizer(norm_numbers=False).normalize

    def encode(self, text: str) -> list[int]:
        return self._codec.encode(self._normalize(text))

    def decode(self, ids: list[int]) -> str:
        return self._codec.decode(ids)

    def restate(self, text: str) -> str:
        return self._codec.restate(self._normalize(text))
