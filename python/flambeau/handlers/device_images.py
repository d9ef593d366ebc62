"""Decode and transform JPEGs on the model's device, while it runs the batch's previous slice."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple

import torch
import torchvision
from torchvision import transforms

logger = logging.getLogger(__name__)

SLICE_SIZE = 16


class Jpeg(NamedTuple):
    """A file that passed `is_plain_jpeg` and is not yet decoded."""

    data: bytes | bytearray


def wants_device_decoding(model_yaml_config: Mapping[str, Any] | None) -> bool:
    settings = (model_yaml_config or {}).get("handler")
    choice = settings.get("image_decoding") if isinstance(settings, Mapping) else None
    if choice is None:
        choice = os.environ.get("FLAMBEAU_IMAGE_DECODING") or "pillow"
    if choice not in ("pillow", "device"):
        raise ValueError(f"image_decoding is {choice!r}, but must be pillow or device")
    return bool(choice == "device")


class DeviceImages:
    """Prepares images on a thread of its own and, on a GPU, on a CUDA stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        cuda: Any = torch.cuda
        self._stream = cuda.Stream(device) if device.type == "cuda" else None
        # A new thread's current device is GPU 0. Leaving the stream would make that current again,
        # which opens a context there and takes hundreds of megabytes of another worker's GPU.
        choose_gpu = partial(cuda.set_device, device) if self._stream else None
        self._thread = ThreadPoolExecutor(1, "images", choose_gpu)
        self._has_warned = False

    def slices(
        self, inputs: Mapping[int, Jpeg | torch.Tensor], transform: Any
    ) -> Generator[dict[int, torch.Tensor | None], None, None]:
        """Yields each slice as tensors on the device. None marks a file that failed to decode."""
        items = list(inputs.items())
        parts = [dict(items[at : at + SLICE_SIZE]) for at in range(0, len(items), SLICE_SIZE)]
        coming = self._thread.submit(self._prepare, parts[0], transform)
        try:
            for following in [*parts[1:], None]:
                ready = coming.result()
                if following is not None:
                    coming = self._thread.submit(self._prepare, following, transform)
                for tensor in ready.values():
                    if self._stream is not None and tensor is not None:
                        # Without this, torch could reuse the tensor's memory for the next slice
                        # while the model still reads it.
                        tensor.record_stream(torch.cuda.current_stream(self._device))
                yield ready
        finally:
            wait([coming])  # Wait even after an error, so that no work runs on into the next batch.

    def _prepare(
        self, inputs: Mapping[int, Jpeg | torch.Tensor], transform: Any
    ) -> dict[int, torch.Tensor | None]:
        files = {index: item for index, item in inputs.items() if isinstance(item, Jpeg)}
        tensors: dict[int, torch.Tensor | None] = {}
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            images = dict(zip(files, self._decode(list(files.values())))) if files else {}
            for index, item in inputs.items():
                if isinstance(item, Jpeg):
                    image = images.pop(index)
                    tensors[index] = None if image is None else _transform(image, transform)
                else:
                    tensors[index] = item.to(self._device)
        if self._stream is not None:
            self._stream.synchronize()
        return tensors

    def _decode(self, files: list[Jpeg]) -> list[torch.Tensor | None]:
        encoded = [torch.frombuffer(bytearray(file.data), dtype=torch.uint8) for file in files]
        try:
            mode = torchvision.io.ImageReadMode.RGB
            return list(torchvision.io.decode_jpeg(encoded, mode=mode, device=self._device))
        except Exception as error:  # torchvision also raises if it was built without this decoder.
            if len(files) > 1:  # One bad file fails the whole call, so try each alone.
                return [self._decode([file])[0] for file in files]
            if not self._has_warned:
                self._has_warned = True
                logger.warning("Pillow decodes the JPEGs that %s cannot: %s", self._device, error)
            return [None]


def _transform(image: torch.Tensor, transform: Any) -> torch.Tensor:
    """Apply a built-in transform to a tensor. Only `ToTensor` insists on a Pillow image."""
    for operation in transform.transforms:
        image = (
            image.float().div_(255)
            if isinstance(operation, transforms.ToTensor)
            else operation(image)
        )
    return image
