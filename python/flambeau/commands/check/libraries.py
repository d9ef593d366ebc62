"""The libraries that Flambeau imports lazily for a model, which a scan of the model cannot find."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import NamedTuple

from flambeau import extras
from flambeau.commands.check.inspection import Model
from flambeau.commands.check.report import Verdict
from flambeau.files.model_files import manifest_field

_BASE = "ts.torch_handler.base_handler"
_EXPLAINERS = {f"ts.torch_handler.{kind}_classifier" for kind in ("dali_image", "image", "text")}
_OF_HANDLER = {
    "flambeau.hub.handler": (("torch", "transformers"), "huggingface"),
    "flambeau.translation.handler": (extras.TRANSLATION, "translation"),
}


class Need(NamedTuple):
    verdict: Verdict  # The verdict if one of the modules is missing.
    subject: str
    modules: tuple[str, ...]
    extra: str


def list_needs(model: Model, imported: Set[str], has_own_handler: bool) -> Iterator[Need]:
    """`imported` holds the modules under `ts` that the handler imports."""
    if model.native:
        yield Need(Verdict.FAILS, "an ONNX model needs", ("onnxruntime",), "onnx")
        if model.handler == "image_classifier":
            vision = ("torch", "torchvision", "PIL")
            yield Need(Verdict.WARNING, "images other than JPEGs need", vision, "vision")
    elif known := _OF_HANDLER.get(model.handler.partition(":")[0]):
        yield Need(Verdict.FAILS, f"handler {model.handler} needs", *known)
    elif any(name.startswith("ts.torch_handler.") for name in imported):
        # A subclass may replace every method that would import them.
        verdict = Verdict.WARNING if has_own_handler else Verdict.FAILS
        if _has_onnx_weights(model):
            yield Need(verdict, "BaseHandler needs", ("torch", "onnxruntime"), "onnx")
        elif _BASE in imported:
            yield Need(verdict, "BaseHandler needs", ("torch",), "vision")
        if imported & _EXPLAINERS:
            yield Need(Verdict.NOTE, "explanations need", ("captum",), "explain")


def _has_onnx_weights(model: Model) -> bool:
    weights = manifest_field(model.manifest, "serializedFile")
    return isinstance(weights, str) and weights.endswith(".onnx")
