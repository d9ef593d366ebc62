"""Text classification: the score of every label, for a text or a pair of texts."""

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

_SAMPLES = ("Two texts of different lengths, to check that packing changes nothing.", "Good.")


def _matches(checkpoint: Checkpoint) -> bool:
    return "ForSequenceClassification" in checkpoint.architecture


def _load(request: LoadRequest) -> Runner:
    from flambeau.tasks.packing import packed_classifier

    model = load_model("AutoModelForSequenceClassification", request)
    pipeline, logits_of = text_pipeline(model, request.folder, TASK.name)
    before, _, after = pipeline._sanitize_parameters(top_k=None, truncation=True)
    samples = [pipeline.preprocess(text, **before) for text in _SAMPLES]
    logits_of = packed_classifier(model, samples) or logits_of

    def run(texts: list[Any]) -> list[Any]:
        rows = logits_of([pipeline.preprocess(text, **before) for text in texts])
        return [
            with_float_scores(pipeline.postprocess({"logits": row[None]}, **after)) for row in rows
        ]

    return Runner(inputs.read_text_or_pair, run)


TASK = Task("text-classification", _matches, gather_text_model, _load)
