"""The base of handlers whose requests are images."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

from flambeau.context import RequestFailure
from flambeau.errors import PredictionException
from flambeau.handlers.base import BaseHandler
from flambeau.handlers.timer import timed

_NOT_AN_IMAGE = "The input could not be decoded as an image"


class VisionHandler(BaseHandler):
    """Decodes each request's image and passes it through the subclass's `image_processing`."""

    image_processing: Callable[[Any], torch.Tensor]
    _batch: object = None  # The server's `data`, while `handle` runs

    def initialize(self, context: Any) -> None:
        super().initialize(context)
        if not context.system_properties.get("limit_max_image_pixels"):
            Image.MAX_IMAGE_PIXELS = None

    @functools.cached_property
    def ig(self) -> Any:
        """Captum's integrated gradients. Only explanations need Captum to be installed."""
        from captum.attr import IntegratedGradients

        return IntegratedGradients(self.model)

    def handle(self, data: Any, context: Any) -> Any:
        self._batch = data
        try:
            return super().handle(data, context)
        finally:
            self._batch = None

    @timed
    def preprocess(self, data: Any) -> Any:
        """Stack the images. A bad one's request gets a 400, and a blank image keeps its place."""
        tensors: dict[int, torch.Tensor] = {}
        errors: dict[int, Exception] = {}
        for index, row in enumerate(data):
            payload = row.get("data") or row.get("body")
            try:
                image = _decode(payload)
            except MemoryError:
                raise
            except Exception as error:  # Pillow's decoders raise errors of many kinds.
                errors[index] = error
                continue
            is_tensor = isinstance(image, torch.Tensor)
            tensors[index] = image if is_tensor else self.image_processing(image)
        if errors:
            self._refuse(data, errors)
            blank = torch.zeros_like(next(iter(tensors.values())))
            tensors.update(dict.fromkeys(errors, blank))
        return torch.stack([tensors[index] for index in sorted(tensors)]).to(self.device)

    def get_insights(self, tensor_data: Any, _: Any, target: Any = 0) -> Any:
        """How much each pixel counts towards the class `target`."""
        if isinstance(target, (str, bytes, bytearray)):  # From a form field
            target = int(target)
        return self.ig.attribute(tensor_data, target=target, n_steps=15).tolist()

    def _refuse(self, data: Any, errors: dict[int, Exception]) -> None:
        """Fail the requests at these positions, or raise if the batch cannot go on without them."""
        # In a list that a subclass made, a position says nothing about whose image it is.
        processors = data is self._batch and getattr(self.context, "request_processor", None)
        if not processors or len(errors) == len(data):
            raise PredictionException(_NOT_AN_IMAGE, 400) from next(iter(errors.values()))
        for index, error in errors.items():
            processors[index].failure = RequestFailure(400, _NOT_AN_IMAGE, type(error).__name__)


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
