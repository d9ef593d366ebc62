"""The built-in `densenet_handler`: requests and answers are tensors in `torch.save`'s format."""

from __future__ import annotations

import io
import pickletools
import re
import zipfile
from typing import Any

import torch

from flambeau.handlers.decoding import DecodingHandler

_COMPLAINT = "The input is not one dense tensor, saved with torch.save"
_ZIP_START = b"PK\x03\x04"
_PICKLE_BYTES_MAX = 4096  # A tensor's takes about 200, since the numbers are in another entry.
_TENSOR_PARTS = re.compile(
    r"torch\._utils _rebuild_(tensor_v\d|parameter)|collections OrderedDict"
    r"|torch(\.storage)? \w+Storage|torch (uint|float|complex)\w+"
)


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
    if not payload.startswith(_ZIP_START):  # torch would read it as a bare pickle.
        raise ValueError("the file is not in the format of torch 1.6 and later")
    with zipfile.ZipFile(io.BytesIO(payload)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > len(payload):
            raise ValueError("the file is compressed")
        for entry in archive.infolist():
            if entry.filename.lower().endswith(".pkl"):
                _check_pickle(archive.read(entry))
    # Workers let `torch.load` run any pickle by default, and this one comes from a client.
    tensor = torch.load(io.BytesIO(payload), map_location="cpu", weights_only=True)
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise TypeError("the file holds something other than a dense tensor")
    if tensor.numel() * tensor.element_size() > len(payload):
        raise ValueError("the tensor is an expanded view of a smaller one")
    return tensor


def _check_pickle(data: bytes) -> None:
    """`weights_only` still allows calls that take any amount of memory, such as `bytearray(n)`."""
    if len(data) > _PICKLE_BYTES_MAX or any(
        opcode.name == "GLOBAL" and not _TENSOR_PARTS.fullmatch(str(argument))
        for opcode, argument, _ in pickletools.genops(data)
    ):
        raise TypeError("the file holds something other than a dense tensor")
