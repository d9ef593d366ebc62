"""The built-in `object_detector`, for models that behave like torchvision's detectors."""

from __future__ import annotations

from typing import Any

import torch

from flambeau.handlers.labels import label_of
from flambeau.handlers.timer import timed
from flambeau.handlers.vision import VisionHandler, full_size_transform


class ObjectDetector(VisionHandler):
    """Answers each image with a `{label: box, "score": score}` for each confident detection."""

    threshold = 0.5
    image_processing = full_size_transform()

    def _join_images(self, images: list[torch.Tensor]) -> Any:
        """Stack the images, as subclasses expect. Images of different sizes stay a list."""
        if len({image.shape for image in images}) == 1:
            return super()._join_images(images)
        return [image.to(self.device) for image in images]

    def inference(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if _insists_on_a_list(self.model):
            data = list(data)
        return super().inference(data, *args, **kwargs)

    @timed
    def postprocess(self, data: Any) -> Any:
        if isinstance(data, tuple) and isinstance(data[-1], list):
            _losses, data = data  # A TorchScript detector always returns losses and detections.
        mapping = getattr(self, "mapping", None)
        answers = []
        for found in data:
            kept = found["scores"] >= self.threshold
            columns = (found[name][kept].tolist() for name in ("labels", "boxes", "scores"))
            answers.append(
                [
                    {label_of(index, mapping): box, "score": score}
                    for index, box, score in zip(*columns)
                ]
            )
        return answers


def _insists_on_a_list(model: Any) -> bool:
    """Whether this is a TorchScript model that refuses a stacked tensor in place of a list."""
    schema = getattr(getattr(model, "forward", None), "schema", None)
    return schema is not None and schema.arguments[1].type.kind() == "ListType"
