"""The built-in `densenet_handler`: requests and answers are tensors in `torch.save`'s format."""

from __future__ import annotations

import io
import zipfile
from typing import Any

import torch

from flambeau.handlers.decoding import DecodingHandler

_COMPLAINT = "The input is not one dense tensor, saved with torch.save"


class DenseNetHandler(DecodingHandler):
    """Stacks the requests' tensors. Each answer keeps the batch's axis, with a length of 1."""

    def preprocess(self, data: Any) -> Any:
        tensors = self._decode_rows(data, _load_tensor, lambda tensor: tensor, _COMPLAINT)
        first = next(iter(tensors.values()))
        rows = [tensors[i] if i in tensors else torch.zeros_like(first) for i in range(len(data))]
        return torch.stack(rows).to(self.device)

    def postprocess(self, data: Any) -> Any:
        return list(data.cpu().split(1))


def _load_tensor(payload: bytes) -> torch.Tensor:
    """The tensor may take no more memory than its request does, which `max_request_size` limits."""
    with zipfile.ZipFile(io.BytesIO(payload)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > len(payload):
            raise ValueError("the file is compressed")
    # Workers let `torch.load` run any pickle by default, and this one comes from a client.
    tensor = torch.load(io.BytesIO(payload), map_location="cpu", weights_only=True)
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise TypeError("the file holds something other than a dense tensor")
    if tensor.numel() * tensor.element_size() > len(payload):
        raise ValueError("the tensor is an expanded view of a smaller one")
    return tensor
