"""The base of handlers whose requests are images."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torchvision import transforms

from flambeau.handlers.decoding import DecodingHandler
from flambeau.handlers.explanations import class_number
from flambeau.handlers.timer import timed


def to_rgb(image: Any) -> Any:
    """A step of the built-in transforms, so that a subclass's own still sees one-channel images."""
    if not isinstance(image, Image.Image) or image.mode == "RGB":
        return image
    if image.mode.startswith("I;16"):  # `convert` would clip these values to white.
        image = image.convert("I").point(lambda value: value / 257)
    return image.convert("RGB")


def imagenet_transform() -> Any:
    return transforms.Compose(
        [
            to_rgb,
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ]
    )


class VisionHandler(DecodingHandler):
    """Decodes each request's image and passes it through the subclass's `image_processing`."""

    image_processing: Callable[[Any], torch.Tensor]

    def initialize(self, context: Any) -> None:
        super().initialize(context)
        if not context.system_properties.get("limit_max_image_pixels"):
            Image.MAX_IMAGE_PIXELS = None

    @functools.cached_property
    def ig(self) -> Any:
        """Captum's integrated gradients. Only explanations need Captum to be installed."""
        from captum.attr import IntegratedGradients

        return IntegratedGradients(self.model)

    @timed
    def preprocess(self, data: Any) -> Any:
        return torch.stack(self._image_tensors(data)).to(self.device)

    def get_insights(self, tensor_data: Any, _: Any, target: Any = 0) -> Any:
        """How much each pixel counts towards the class `target`."""
        return self.ig.attribute(tensor_data, target=class_number(target), n_steps=15).tolist()

    def _split_batch(self, prepared: Any, size: int) -> Any:
        is_stack = isinstance(prepared, torch.Tensor) and len(prepared) == size
        return prepared.split(1) if is_stack else None

    def _image_tensors(self, data: Any) -> list[torch.Tensor]:
        """One for each request. A bad image's request gets a 400, and a blank keeps its place."""
        complaint = "The input could not be decoded as an image"
        tensors = self._decode_rows(data, _decode, self._image_tensor, complaint)
        first = next(iter(tensors.values()))
        return [tensors[i] if i in tensors else torch.zeros_like(first) for i in range(len(data))]

    def _image_tensor(self, image: Any) -> torch.Tensor:
        return image if isinstance(image, torch.Tensor) else self.image_processing(image)


def _decode(payload: Any) -> Any:
    """An image from a file's bytes or their base64, or a ready tensor from nested lists."""
    if isinstance(payload, str):
        payload = base64.b64decode(payload)
    if isinstance(payload, (bytes, bytearray)):
        image = Image.open(io.BytesIO(payload))
        image.load()  # Opening reads only the header, and would miss a cut-off file.
        return image
    if payload is None or isinstance(payload, (int, dict)):  # An int would be taken as a size.
        raise TypeError("expected an image as the body, or in a field named data")
    return torch.FloatTensor(payload)
