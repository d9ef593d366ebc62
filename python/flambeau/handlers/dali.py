"""The built-in `dali_image_classifier`: the steps of DALI's default pipeline, without DALI."""

from __future__ import annotations

import contextlib
import io
import logging
from typing import Any

import torch
from PIL import Image, ImageOps

from flambeau.handlers.device_images import Jpeg
from flambeau.handlers.image_classifier import ImageClassifier
from flambeau.handlers.vision import VisionHandler, imagenet_transform

logger = logging.getLogger(__name__)

_ORIENTATION_TAG = 0x0112  # Its values from 2 to 8 mirror or rotate the image.


class DALIHandler(VisionHandler):
    """Prepares images as for ImageNet. As in DALI, an image is first turned as its EXIF says."""

    image_processing = imagenet_transform()

    def initialize(self, context: Any) -> None:
        _check_settings((getattr(context, "model_yaml_config", None) or {}).get("dali") or {})
        super().initialize(context)

    def _image_tensor(self, image: Any) -> torch.Tensor:
        if isinstance(image, Image.Image):
            # Pillow raises errors of many kinds for damaged EXIF, but the pixels are still good.
            with contextlib.suppress(Exception):
                image = ImageOps.exif_transpose(image)
        return super()._image_tensor(image)

    def _fill_with_pillow(
        self, part: dict[int, torch.Tensor | None], inputs: dict[int, Any], data: Any
    ) -> dict[int, torch.Tensor]:
        # The device's decoder ignores EXIF, so Pillow decodes a turned image again.
        upright = {i: None if _is_turned(inputs[i]) else tensor for i, tensor in part.items()}
        return super()._fill_with_pillow(upright, inputs, data)


class DALIImageClassifier(DALIHandler, ImageClassifier):
    """Answers as `ImageClassifier` does."""


def _check_settings(settings: object) -> None:
    if not isinstance(settings, dict):
        raise ValueError("dali in the model's YAML must hold `key: value` settings")
    if settings.get("pipeline_file"):
        raise ValueError(
            "dali.pipeline_file is not supported, since Flambeau does not use DALI. Remove that "
            "key to get the default pipeline, or run your pipeline in your handler's preprocess"
        )
    if settings:
        logger.warning(
            "Images are decoded without DALI, so these settings under dali have no effect: %s. "
            "To decode on the GPU, set handler.image_decoding to device",
            list(settings),
        )


def _is_turned(image: object) -> bool:
    if isinstance(image, Jpeg):
        with contextlib.suppress(Exception):  # As above, damaged EXIF turns nothing.
            exif = Image.open(io.BytesIO(image.data)).getexif()
            return exif.get(_ORIENTATION_TAG) in range(2, 9)
    return False
