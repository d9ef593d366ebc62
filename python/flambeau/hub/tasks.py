"""Run each task on a batch. Where transformers has a pipeline, its code gives the answers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from flambeau.hub.recipe import Recipe, Task
from flambeau.tasks import inputs
from flambeau.tasks.packing import packed_classifier
from flambeau.tasks.padding import Tokens, length_of, run_in_groups

_SAMPLES = ("Two texts of different lengths, to check that packing changes nothing.", "Good.")
_NO_CODE = {"trust_remote_code": False, "local_files_only": True}
_UNLIMITED_TOKENS = 10**9  # A tokenizer that names no limit claims more than this.


class Runner(NamedTuple):
    read: Callable[[dict[str, Any]], Any]  # One request's input. Raises BadInput.
    run: Callable[[list[Any]], list[Any]]  # An answer for each input.


def load_runner(folder: str, recipe: Recipe, device: torch.device) -> Runner:
    library: Any = transformers
    library.logging.disable_progress_bar()  # It would be drawn in the log.
    class_name, build = _TASKS[recipe.task]
    model = getattr(library, class_name).from_pretrained(folder, weights_only=True, **_NO_CODE)
    if device.type == "cpu":
        model.float()  # Half precision is slow there, and its answers vary with the batch.
        if _weights_can_change(folder):  # transformers has mapped them.
            for tensor in (*model.parameters(), *model.buffers()):
                tensor.data = tensor.data.clone()
    return build(library, model.to(device).eval(), folder, recipe)


def _weights_can_change(folder: str) -> bool:
    """The hub's cache names each of its blobs by its contents, and never rewrites one."""
    return any(
        path.is_symlink() and path.resolve().parent.name != "blobs"
        for path in Path(folder).iterdir()
        if path.suffix in (".safetensors", ".bin")
    )


def _tokenizer(library: Any, model: Any, folder: str) -> Any:
    tokenizer = library.AutoTokenizer.from_pretrained(folder, **_NO_CODE)
    positions = getattr(model.config, "max_position_embeddings", None) or 0
    if tokenizer.model_max_length > _UNLIMITED_TOKENS and positions > 0:
        # RoBERTa and its relatives number positions from after the padding token.
        padding = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
        tokenizer.model_max_length = positions - (0 if padding is None else padding + 1)
    return tokenizer


def _padding(tokenizer: Any) -> dict[str, int] | None:
    """None unless padding leaves a text's answer as it is. On the left it would shift positions."""
    if (
        tokenizer.pad_token_id is None
        or tokenizer.padding_side != "right"
        or "attention_mask" not in tokenizer.model_input_names
    ):
        return None
    return {"input_ids": tokenizer.pad_token_id, "token_type_ids": tokenizer.pad_token_type_id}


def _text_pipeline(
    library: Any, model: Any, folder: str, task: Task
) -> tuple[Any, Callable[[list[Tokens]], list[torch.Tensor]]]:
    """The pipeline, for its first and last steps, and a function that gives each text's logits."""
    tokenizer = _tokenizer(library, model, folder)
    pipeline = library.pipeline(task.value, model=model, tokenizer=tokenizer, device=model.device)
    # A decoder finds a text's last token by the padding that its own settings name.
    model_padding = getattr(model.config, "pad_token_id", None)
    padding = _padding(tokenizer) if tokenizer.pad_token_id == model_padding else None
    has_cache = "use_cache" in inspect.signature(model.forward).parameters
    options = {"use_cache": False} if has_cache else {}

    def forward(batch: Tokens) -> Any:
        return model(**batch, **options)["logits"]

    return pipeline, lambda texts: run_in_groups(forward, texts, padding, model.device)


def _plain(answer: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{**item, "score": float(item["score"])} for item in answer]


def _text_classification(library: Any, model: Any, folder: str, recipe: Recipe) -> Runner:
    pipeline, logits_of = _text_pipeline(library, model, folder, recipe.task)
    before, _, after = pipeline._sanitize_parameters(top_k=None, truncation=True)
    samples = [pipeline.preprocess(text, **before) for text in _SAMPLES]
    logits_of = packed_classifier(model, samples) or logits_of

    def run(texts: list[Any]) -> list[Any]:
        rows = logits_of([pipeline.preprocess(text, **before) for text in texts])
        return [_plain(pipeline.postprocess({"logits": row[None]}, **after)) for row in rows]

    return Runner(inputs.read_text_or_pair, run)


def _token_classification(library: Any, model: Any, folder: str, recipe: Recipe) -> Runner:
    pipeline, logits_of = _text_pipeline(library, model, folder, recipe.task)
    before, _, after = pipeline._sanitize_parameters(aggregation_strategy="simple")

    def answer(text: dict[str, Any], logits: torch.Tensor) -> Any:
        output = {"offset_mapping": None, **text, "logits": logits[None, : length_of(text)]}
        return _plain(pipeline.postprocess([output], **after))

    def run(sentences: list[str]) -> list[Any]:
        texts = [next(pipeline.preprocess(sentence, **before)) for sentence in sentences]
        tokens: list[Tokens] = [
            {name: value for name, value in text.items() if _is_model_input(name, value)}
            for text in texts
        ]
        return list(map(answer, texts, logits_of(tokens)))

    return Runner(inputs.read_text, run)


def _is_model_input(name: str, value: Any) -> bool:
    return isinstance(value, torch.Tensor) and name not in ("special_tokens_mask", "offset_mapping")


def _image_classification(library: Any, model: Any, folder: str, recipe: Recipe) -> Runner:
    processor = library.AutoImageProcessor.from_pretrained(folder, **_NO_CODE)
    pipeline = library.pipeline(
        recipe.task.value, model=model, image_processor=processor, device=model.device
    )

    def read(row: dict[str, Any]) -> Any:  # So that one full-size image is held at a time.
        return pipeline.preprocess(inputs.read_image(row))

    def run(images: list[Any]) -> list[Any]:
        by_shape: dict[object, list[int]] = {}  # Some processors keep an image's proportions.
        for index, image in enumerate(images):
            by_shape.setdefault(tuple(value.shape for value in image.values()), []).append(index)
        answers: list[Any] = [None] * len(images)
        for indexes in by_shape.values():
            batch = {key: torch.cat([images[i][key] for i in indexes]) for key in images[0]}
            for index, logits in zip(indexes, pipeline.forward(batch)["logits"]):
                answers[index] = pipeline.postprocess({"logits": logits[None]})
        return answers

    return Runner(read, run)


def _embeddings(library: Any, model: Any, folder: str, recipe: Recipe) -> Runner:
    tokenizer = _tokenizer(library, model, folder)
    padding = _padding(tokenizer)

    def tokenize(text: str) -> Any:
        text = text.strip().lower() if recipe.lower_case else text.strip()
        return tokenizer(text, truncation=True, max_length=recipe.tokens_max, return_tensors="pt")

    def forward(batch: Tokens) -> Any:
        return model(**batch).last_hidden_state

    def run(sentences: list[str]) -> list[Any]:
        texts = [tokenize(sentence) for sentence in sentences]
        rows = run_in_groups(forward, texts, padding, model.device)
        return [_pool(row[: length_of(text)], recipe).tolist() for row, text in zip(rows, texts)]

    return Runner(inputs.read_text, run)


def _pool(states: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    """One text's vector, from those of its tokens."""
    if recipe.pooling == "mean":
        vector = states.mean(dim=0)
    elif recipe.pooling == "max":
        vector = states.amax(dim=0)
    else:
        vector = states[0 if recipe.pooling == "cls" else -1]
    return torch.nn.functional.normalize(vector, dim=0) if recipe.normalize else vector


_TASKS = {
    Task.TEXT_CLASSIFICATION: ("AutoModelForSequenceClassification", _text_classification),
    Task.TOKEN_CLASSIFICATION: ("AutoModelForTokenClassification", _token_classification),
    Task.IMAGE_CLASSIFICATION: ("AutoModelForImageClassification", _image_classification),
    Task.EMBEDDINGS: ("AutoModel", _embeddings),
}
