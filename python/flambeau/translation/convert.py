"""Convert a checkpoint's weights for CTranslate2."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from flambeau.translation.export import import_transformers
from flambeau.translation.families import Family
from flambeau.translation.profile import Profile

_ZERO_MAX = 1e-3


class _Numbers:
    """Stands in for the tokenizer, so that the converted model's tokens are their ids as text."""

    def __init__(self, profile: Profile, size: int) -> None:
        self._tokens = [str(id) for id in range(size)]
        if profile.family == Family.MARIAN.value:
            self._tokens[-1] = "<pad>"  # The converter removes it by this name.
        self.bos_token = str(profile.start)
        self.eos_token = str(profile.end)
        self.pad_token = str(profile.padding)
        self.unk_token = str(profile.unknown)
        self.unk_token_id = profile.unknown
        self.special_tokens_map: dict[str, str] = {}
        self.additional_special_tokens: list[str] = []  # Older converters read this instead.

    def get_vocab(self) -> dict[str, int]:
        return {token: id for id, token in enumerate(self._tokens)}

    def convert_ids_to_tokens(self, id: int) -> str:
        return str(id)


def convert(folder: Path, profile: Profile, precision: str, destination: Path) -> None:
    import_transformers()
    from ctranslate2.converters import TransformersConverter

    class Converter(TransformersConverter):  # type: ignore[misc]
        def load_model(self, model_class: Any, path: str, **options: Any) -> Any:
            model = model_class.from_pretrained(
                path, weights_only=True, local_files_only=True, **options
            )
            model.config.decoder_start_token_id = profile.start
            if profile.family == Family.MBART50.value:
                # Without this name, the converter takes the model for mBART-25.
                model.config.tokenizer_class = "MBart50Tokenizer"
                model.config.normalize_before = True
            if profile.family == Family.MARIAN.value:
                _check_marian(model, profile)
            self._size = model.config.vocab_size
            return model

        def load_tokenizer(self, *_: Any, **__: Any) -> _Numbers:
            return _Numbers(profile, self._size)

    quantization = "int8_float32" if precision == "int8" else precision
    Converter(str(folder)).convert(str(destination), quantization=quantization, force=True)


def _check_marian(model: Any, profile: Profile) -> None:
    """Refuse a model that breaks the converter's assumptions, since it would convert wrongly."""
    if not model.config.share_encoder_decoder_embeddings:
        raise ValueError("its source and target have separate vocabularies")
    embeddings = model.get_decoder().embed_tokens.weight
    if profile.start != len(embeddings) - 1 or embeddings[-1].abs().max() > _ZERO_MAX:
        raise ValueError("its decoder does not start from a last token whose embedding is zero")
