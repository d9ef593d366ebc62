"""The built-in `text_classifier`, for models that take n-gram ids as an `EmbeddingBag` does."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from flambeau.handlers.english import ngrams_iterator
from flambeau.handlers.explanations import class_number
from flambeau.handlers.labels import map_class_to_label
from flambeau.handlers.text import TextHandler
from flambeau.handlers.timer import timed
from flambeau.handlers.vocabulary import token_id


class _Texts(tuple[torch.Tensor, list[str]]):
    """The pair `(ids, tokens)` that subclasses unpack, with a batch's texts joined end to end."""

    parts: Sequence[tuple[torch.Tensor, list[str]]]


class TextClassifier(TextHandler):
    """Answers each text with `{label: probability}` for all classes, in the model's order."""

    ngrams = 2

    @timed
    def preprocess(self, data: Any) -> Any:
        """A request that is not UTF-8 text gets a 400, and an empty text stands in for it."""
        complaint = "The input could not be decoded as UTF-8 text"
        texts = self._decode_rows(data, _decode, self._encode_text, complaint)
        parts = [texts.get(index) or self._encode_text("") for index in range(len(data))]
        ids, tokens = zip(*parts)
        batch = _Texts((torch.cat(ids), list(itertools.chain.from_iterable(tokens))))
        batch.parts = parts
        return batch

    def inference(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        lengths = [len(ids) for ids, _ in getattr(data, "parts", ())]
        offsets = torch.tensor([0, *itertools.accumulate(lengths[:-1])], device=self.device)
        return super().inference(data[0], offsets, *args, **kwargs)

    @timed
    def postprocess(self, data: Any) -> Any:
        return map_class_to_label(data.softmax(dim=-1).tolist(), getattr(self, "mapping", None))

    def get_insights(self, text_preprocess: Any, _: Any, target: Any = 0) -> Any:
        """How much each of the embedding's outputs counts towards the class `target`."""
        ids, tokens = text_preprocess
        attributions = self.lig.attribute(
            ids,
            torch.zeros_like(ids),
            target=class_number(target),
            additional_forward_args=torch.tensor([0], device=self.device),
        )
        importances = self.summarize_attributions(attributions).tolist()
        return [{"importances": importances, "words": self.get_word_token(tokens)}]

    def _split_batch(self, prepared: Any, size: int) -> Any:
        parts = getattr(prepared, "parts", ())
        return parts if len(parts) == size else None

    def _encode_text(self, text: str) -> tuple[torch.Tensor, list[str]]:
        text = self._expand_contractions(self._remove_html_tags(text).lower())
        tokens = self._tokenize(self._remove_punctuation(self._remove_accented_characters(text)))
        ids = [token_id(self.source_vocab, gram) for gram in ngrams_iterator(tokens, self.ngrams)]
        return torch.tensor(ids, dtype=torch.long, device=self.device), tokens


def _decode(payload: Any) -> str:
    if isinstance(payload, (bytes, bytearray)):
        return payload.decode()
    if not isinstance(payload, str):
        raise TypeError("expected text as the body, or in a field named data")
    return payload
