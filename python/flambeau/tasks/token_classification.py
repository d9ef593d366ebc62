"""Token classification: the entities in a text, each with its label and its position."""

from __future__ import annotations

from typing import Any

from flambeau.tasks import inputs
from flambeau.tasks.pretrained import load_model
from flambeau.tasks.task import (
    Checkpoint,
    LoadRequest,
    Runner,
    Task,
)
from flambeau.tasks.text import (
    gather_text_model,
    text_pipeline,
    with_float_scores,
)


def _matches(checkpoint: Checkpoint) -> bool:
    return "ForTokenClassification" in checkpoint.architecture


def _load(request: LoadRequest) -> Runner:
    import torch

    from flambeau.tasks.padding import Tokens, length_of

    model = load_model("AutoModelForTokenClassification", request)
    pipeline, logits_of = text_pipeline(model, request.folder, TASK.name)
    before, _, after = pipeline._sanitize_parameters(aggregation_strategy="simple")

    def answer(text: dict[str, Any], logits: torch.Tensor) -> Any:
        output = {"offset_mapping": None, **text, "logits": logits[None, : length_of(text)]}
        return with_float_scores(pipeline.postprocess([output], **after))

    def run(sentences: list[str]) -> list[Any]:
        texts = [next(pipeline.preprocess(sentence, **before)) for sentence in sentences]
        tokens: list[Tokens] = [
            {name: value for name, value in text.items() if _is_model_input(name, value)}
            for text in texts
        ]
        return list(map(answer, texts, logits_of(tokens)))

    return Runner(inputs.read_text, run)


def _is_model_input(name: str, value: Any) -> bool:
    import torch

    return isinstance(value, torch.Tensor) and name not in ("special_tokens_mask", "offset_mapping")


TASK = Task("token-classification", _matches, gather_text_model, _load)
