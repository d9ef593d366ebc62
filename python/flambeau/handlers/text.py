"""The base of handlers whose requests are English text, for models with a vocabulary."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from typing import Any

from flambeau.files.model_files import manifest_field
from flambeau.handlers import english
from flambeau.handlers.decoding import DecodingHandler
from flambeau.handlers.vocabulary import load_vocabulary


class TextHandler(DecodingHandler):
    """Loads `source_vocab`, and offers the methods that clean a text."""

    def __init__(self) -> None:
        super().__init__()
        self.source_vocab: Any = None
        self.tokenizer = english.get_tokenizer("basic_english")
        self.input_text: str | None = None

    def initialize(self, context: Any) -> None:
        super().initialize(context)
        name = manifest_field(self.manifest, "sourceVocab")
        model_dir = context.system_properties.get("model_dir")
        path = os.path.join(model_dir, name) if name else self.get_source_vocab_path(context)
        self.source_vocab = load_vocabulary(path)

    @functools.cached_property
    def lig(self) -> Any:
        """Captum's integrated gradients for the model's `embedding` layer."""
        from captum.attr import LayerIntegratedGradients

        return LayerIntegratedGradients(self.model, self.model.embedding)

    def get_source_vocab_path(self, ctx: Any) -> str:
        path = os.path.join(ctx.system_properties.get("model_dir"), "source_vocab.pt")
        if not os.path.isfile(path):
            raise RuntimeError("The archive has no source_vocab.pt: add it with --extra-files")
        return path

    def get_word_token(self, input_tokens: Iterable[str]) -> list[str]:
        """The tokens, without the mark that byte-pair encoding puts on a word's start."""
        return [token.replace("Ġ", "") for token in input_tokens]

    def summarize_attributions(self, attributions: Any) -> Any:
        # Use the axis that softmax picks when given none, so that the numbers match TorchServe's.
        shares = attributions.softmax(dim=0 if attributions.dim() in (0, 1, 3) else 1)
        return shares / shares.sum(dim=-1).norm()

    def _remove_html_tags(self, text: str) -> str:
        return english.remove_html_tags(text)

    def _expand_contractions(self, text: str) -> str:
        return english.expand_contractions(text)

    def _remove_accented_characters(self, text: str) -> str:
        return english.remove_accented_characters(text)

    def _remove_punctuation(self, text: str) -> str:
        return english.remove_punctuation(text)

    _remove_puncutation = _remove_punctuation  # Subclasses call it by this spelling too.

    def _tokenize(self, text: str) -> list[str]:
        return self.tokenizer(text)
