"""Run a BERT-like text classifier on a CPU with its texts end to end, and no padding.

The large matrix products then cover all texts at once, which is what makes them efficient, and
only attention goes text by text. The head reads just the first token, so the last layer skips the
others.
"""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention

from flambeau.tasks.padding import Tokens, length_of

logger = logging.getLogger(__name__)

_PACK_TOKENS_MAX = 512  # A larger pack is no faster, since it overflows the CPU's caches.
_TOLERANCE = 1e-4


class _Family(NamedTuple):
    layers: str
    #: The attribute paths of a layer's query, key, value, output and norm, followed by those of its
    #: feed-forward part, in the order in which they run.
    parts: str
    head: Callable[[Any, torch.Tensor], Any]  # Takes each text's first token, as a sequence of one.


_BERT_PARTS = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense intermediate.intermediate_act_fn output.dense "
    "output.LayerNorm"
)
_ROBERTA = _Family("encoder.layer", _BERT_PARTS, lambda model, x: model.classifier(x))
_FAMILIES = {
    "BertForSequenceClassification": _Family(
        "encoder.layer", _BERT_PARTS, lambda model, x: model.classifier(model.bert.pooler(x))
    ),
    "DistilBertForSequenceClassification": _Family(
        "transformer.layer",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm "
        "ffn.lin1 ffn.activation ffn.lin2 output_layer_norm",
        lambda model, x: model.classifier(model.pre_classifier(x[:, 0]).relu()),
    ),
    "RobertaForSequenceClassification": _ROBERTA,
    "XLMRobertaForSequenceClassification": _ROBERTA,
}


def packed_classifier(
    model: Any, samples: Sequence[Tokens]
) -> Callable[[Sequence[Tokens]], list[torch.Tensor]] | None:
    """A function that gives each text's logits, or None if packing does not suit this model.

    The function is returned only if it agrees with the model itself on `samples`.
    """
    family = _FAMILIES.get(type(model).__name__)
    if family is None or model.device.type != "cpu":
        return None
    try:
        classify = _Packed(model, family)
        with torch.inference_mode():
            expected = torch.cat([model(**text).logits for text in samples])
        torch.testing.assert_close(
            torch.stack(classify(samples)), expected, rtol=_TOLERANCE, atol=_TOLERANCE
        )
    except Exception as error:  # The architecture, or transformers, differs from what we expect.
        logger.info("Texts are padded, since this model cannot take them packed: %.200r", error)
        return None
    return classify


class _Packed:
    def __init__(self, model: Any, family: _Family) -> None:
        self._model = model
        self._head = family.head
        self._heads = model.config.num_attention_heads
        self._embedded = inspect.signature(model.base_model.embeddings.forward).parameters
        parts = attrgetter(*family.parts.split())
        self._layers = [parts(layer) for layer in attrgetter(family.layers)(model.base_model)]

    def __call__(self, texts: Sequence[Tokens]) -> list[torch.Tensor]:
        with torch.inference_mode():
            return [row for pack in _packs(texts) for row in self._forward(pack)]

    def _forward(self, texts: Sequence[Tokens]) -> Any:
        embed = self._model.base_model.embeddings
        x = torch.cat(
            [embed(**{k: v for k, v in text.items() if k in self._embedded})[0] for text in texts]
        )
        lengths = asking = [length_of(text) for text in texts]
        for layer in self._layers:
            query, key, value, output, first_norm, widen, activate, narrow, second_norm = layer
            keys, values = self._by_text(key(x), lengths), self._by_text(value(x), lengths)
            if layer is self._layers[-1]:
                x = torch.stack([part[0] for part in x.split_with_sizes(lengths)])
                asking = [1] * len(texts)
            attended = map(
                scaled_dot_product_attention, self._by_text(query(x), asking), keys, values
            )
            mixed = torch.cat([part[0].transpose(0, 1) for part in attended]).flatten(1)
            x = first_norm(output(mixed).add_(x))
            x = second_norm(narrow(activate(widen(x))).add_(x))
        return self._head(self._model, x[:, None])

    def _by_text(self, rows: torch.Tensor, lengths: list[int]) -> Any:
        """Views, each of the shape [1, heads, tokens, width]."""
        by_head = rows.view(1, len(rows), self._heads, -1).transpose(1, 2)
        return by_head.split_with_sizes(lengths, dim=2)


def _packs(texts: Sequence[Tokens]) -> Iterator[Sequence[Tokens]]:
    """Cut the texts into packs of about equal size, so that the last is not a small remainder."""
    total = sum(map(length_of, texts))
    goal = total / -(-total // _PACK_TOKENS_MAX) if total else 0
    start = tokens = 0
    for end, text in enumerate(texts, 1):
        tokens += length_of(text)
        if tokens >= goal or end == len(texts):
            yield texts[start:end]
            start, tokens = end, 0
