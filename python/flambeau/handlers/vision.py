"""The base of handlers whose requests are images."""

from __future__ import annotations

import base64
import contextlib
import functools
import io
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torchvision import transforms

from flambeau.acceleration.offer import Call, Offer
from flambeau.acceleration.samples import sample_images
from flambeau.handlers.decoding import DecodingHandler
from flambeau.handlers.device_images import DeviceImages, Jpeg, wants_device_decoding
from flambeau.handlers.explanations import class_number
from flambeau.handlers.jpeg import is_plain_jpeg
from flambeau.handlers.timer import timed

_COMPLAINT = "The input could not be decoded as an image"
_STAGES = ("handle", "preprocess", "inference", "postprocess")


def to_rgb(image: Any) -> Any:
    """Convert an image to RGB.

    This is part of the built-in transforms, not of decoding, so that a subclass with its own
    transform still gets one-channel images.
    """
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


def full_size_transform() -> Any:
    return transforms.Compose([to_rgb, transforms.ToTensor()])


class VisionHandler(DecodingHandler):
    """Decodes each request's image and passes it through the subclass's `image_processing`."""

    image_processing: Callable[[Any], torch.Tensor]
    _device_images: DeviceImages | None = None

    def initialize(self, context: Any) -> None:
        super().initialize(context)
        if not context.system_properties.get("limit_max_image_pixels"):
            Image.MAX_IMAGE_PIXELS = None
        is_wanted = wants_device_decoding(getattr(context, "model_yaml_config", None))
        if is_wanted and torch.device(self.device).type in ("cuda", "cpu"):
            self._device_images = DeviceImages(torch.device(self.device))

    @functools.cached_property
    def ig(self) -> Any:
        """Captum's integrated gradients. Only explanations need Captum to be installed."""
        from captum.attr import IntegratedGradients

        return IntegratedGradients(self.model)

    @timed
    def preprocess(self, data: Any) -> Any:
        return self._join_images(self._image_tensors(data))

    def _join_images(self, images: list[torch.Tensor]) -> Any:
        return torch.stack(images).to(self.device)

    def _run_stages(self, data: Any, stage: Callable[[str], Any]) -> Any:
        if self._device_images is None or self._is_explain() or not self._is_unchanged():
            return super()._run_stages(data, stage)
        inputs = self._decode_rows(data, _decode_unless_jpeg, self._image_input, _COMPLAINT)
        answers: dict[int, Any] = {}
        with contextlib.closing(self._device_images.slices(inputs, self.image_processing)) as parts:
            for part in parts:
                images = self._fill_with_pillow(part, inputs, data)
                if not images:
                    continue
                with stage("inference"):
                    output = self.inference(self._join_images(list(images.values())))
                with stage("postprocess"):
                    results = self.postprocess(output)
                if len(results) != len(images):
                    raise ValueError(f"{len(images)} images gave {len(results)} results")
                answers.update(zip(images, results))
        return [answers.get(index, "") for index in range(len(data))]

    def _is_unchanged(self) -> bool:
        """Whether the stages and the transform are built-in ones, which can run in slices."""
        transform = getattr(self, "image_processing", None)
        modules = [getattr(getattr(self, name), "__module__", None) or "" for name in _STAGES]
        return (
            all(module.startswith("flambeau.handlers.") for module in modules)
            and type(transform) is transforms.Compose
            and _describe(transform)
            in map(_describe, (imagenet_transform(), full_size_transform()))
        )

    def _acceleration_offer(self) -> Offer:
        if not self._is_unchanged():  # Only a real request shows how a subclass calls the model.
            return super()._acceleration_offer()

        def samples() -> list[Call]:
            images = [self.image_processing(image) for image in sample_images(3)]
            return [Call((torch.stack(batch),), {}) for batch in (images[:1], images[1:])]

        return Offer(self.model, samples)

    def _image_input(self, image: Any) -> Jpeg | torch.Tensor:
        return image if isinstance(image, Jpeg) else self._image_tensor(image)

    def _fill_with_pillow(
        self, part: dict[int, torch.Tensor | None], inputs: dict[int, Any], data: Any
    ) -> dict[int, torch.Tensor]:
        """Decode with Pillow the files that the device refused. Fails those that Pillow refuses."""
        images = {}
        for index, tensor in part.items():
            if tensor is not None:
                images[index] = tensor
                continue
            try:
                image = _decode(inputs[index].data)
            except MemoryError:
                raise
            except Exception as error:
                self._refuse(data, {index: error}, _COMPLAINT)
            else:
                images[index] = self._image_tensor(image).to(self.device)
        return images

    def get_insights(self, tensor_data: Any, _: Any, target: Any = 0) -> Any:
        """How much each pixel counts towards the class `target`."""
        return self.ig.attribute(tensor_data, target=class_number(target), n_steps=15).tolist()

    def _split_batch(self, prepared: Any, size: int) -> Any:
        is_stack = isinstance(prepared, torch.Tensor) and len(prepared) == size
        return prepared.split(1) if is_stack else None

    def _image_tensors(self, data: Any) -> list[torch.Tensor]:
        """One tensor for each request. A bad image gets a 400, and zeros stand in for it."""
        tensors = self._decode_rows(data, _decode, self._image_tensor, _COMPLAINT)
        first = next(iter(tensors.values()))
        return [tensors[i] if i in tensors else torch.zeros_like(first) for i in range(len(data))]

    def _image_tensor(self, image: Any) -> torch.Tensor:
        return image if isinstance(image, torch.Tensor) else self.image_processing(image)


def _describe(transform: Any) -> list[object]:
    return [(type(operation), repr(operation)) for operation in transform.transforms]


def _decode_unless_jpeg(payload: Any) -> Any:
    if isinstance(payload, str):
        payload = base64.b64decode(payload)
    if isinstance(payload, (bytes, bytearray)) and is_plain_jpeg(payload):
        return Jpeg(payload)
    return _decode(payload)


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
