"""The built-in `image_classifier`: the likeliest classes of an ImageNet-style model."""

from __future__ import annotations

from typing import Any

from flambeau.handlers.labels import map_class_to_label
from flambeau.handlers.timer import timed
from flambeau.handlers.vision import VisionHandler, imagenet_transform


class ImageClassifier(VisionHandler):
    """Answers each image with `{label: probability}` for its `topk` classes, best first."""

    topk = 5
    image_processing = imagenet_transform()

    def set_max_result_classes(self, topk: int) -> None:
        self.topk = topk

    def get_max_result_classes(self) -> int:
        return self.topk

    @timed
    def postprocess(self, data: Any) -> Any:
        probabilities, classes = data.softmax(dim=1).topk(min(self.topk, data.shape[1]), dim=1)
        mapping = getattr(self, "mapping", None)
        return map_class_to_label(probabilities.tolist(), mapping, classes.tolist())
