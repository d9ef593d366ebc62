"""The built-in `image_classifier`: the likeliest classes of an ImageNet-style model."""

from __future__ import annotations

from typing import Any

from PIL import Image
from torchvision import transforms

from flambeau.handlers.labels import map_class_to_label
from flambeau.handlers.timer import timed
from flambeau.handlers.vision import VisionHandler


def _to_rgb(image: Any) -> Any:
    """A step of the built-in transform, so that a subclass's own still sees one-channel images."""
    return image.convert("RGB") if isinstance(image, Image.Image) and image.mode != "RGB" else image


class ImageClassifier(VisionHandler):
    """Answers each image with `{label: probability}` for its `topk` classes, best first."""

    topk = 5
    image_processing = transforms.Compose(
        [
            _to_rgb,
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ]
    )

    def set_max_result_classes(self, topk: int) -> None:
        self.topk = topk

    def get_max_result_classes(self) -> int:
        return self.topk

    @timed
    def postprocess(self, data: Any) -> Any:
        probabilities, classes = data.softmax(dim=1).topk(min(self.topk, data.shape[1]), dim=1)
        mapping = getattr(self, "mapping", None)
        return map_class_to_label(probabilities.tolist(), mapping, classes.tolist())
