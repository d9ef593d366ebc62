"""The built-in `image_segmenter`: the likeliest class of every pixel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from flambeau.handlers.timer import timed
from flambeau.handlers.vision import VisionHandler, imagenet_transform


class ImageSegmenter(VisionHandler):
    """Answers each image with rows of `[class, probability]`, one pair for each pixel."""

    image_processing = imagenet_transform()

    @timed
    def postprocess(self, data: Any) -> Any:
        scores = data["out"] if isinstance(data, Mapping) else data
        probabilities, classes = scores.float().softmax(dim=1).max(dim=1)
        return torch.stack([classes.float(), probabilities], dim=-1).tolist()
