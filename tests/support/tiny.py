"""Models small enough that their answers are known, and inputs for them. Imports torch."""

import io
import warnings

import torch
from PIL import Image

from flambeau.loading.torch_compat import restore_torchscript

COLOUR_LABELS = '{"0": ["n0", "red"], "1": "green", "2": "blue"}'

# Scores each class by a mix of the colour channels' means.
CLASSIFIER = """
import torch

class Colours(torch.nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.order = torch.nn.Parameter(torch.eye(3, classes))

    def forward(self, images):
        return images.mean(dim=(2, 3)) @ self.order
"""

# A pixel's class is its brightest channel. The answer is 4 by 4.
SEGMENTER = """
import torch

class Pixels(torch.nn.Module):
    def forward(self, images):
        return {"out": torch.nn.functional.avg_pool2d(images, 56)}
"""

# Finds one object for each channel, as large as the image and as certain as the channel is bright.
DETECTOR = """
import torch

class Frames(torch.nn.Module):
    def forward(self, images):
        return [
            {
                "boxes": torch.tensor([[0.0, 0.0, image.shape[2], image.shape[1]]] * 3),
                "labels": torch.arange(3),
                "scores": image.mean(dim=(1, 2)),
            }
            for image in images
        ]
"""

# Sums the scores of a text's n-grams. VOCABULARY gives their rows.
TEXT_MODEL = """
import torch

class Bag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        scores = torch.tensor([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [3.0, 0.0]])
        self.embedding = torch.nn.EmbeddingBag.from_pretrained(scores, freeze=False, mode="sum")

    def forward(self, ids, offsets):
        return self.embedding(ids, offsets)
"""
VOCABULARY = {"<unk>": 0, "good": 1, "bad": 2, "not good": 3}


def build(source: str, *arguments: object) -> torch.nn.Module:
    """An instance of the one model that `source` defines."""
    names: dict = {"__name__": "model"}
    exec(source, names)
    (model,) = (value for value in names.values() if isinstance(value, type))
    return model(*arguments).eval()


def saved(value: object) -> bytes:
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def traced(model: torch.nn.Module, example: torch.Tensor) -> bytes:
    restore_torchscript(torch)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # torch deprecates what archives hold.
        torch.jit.save(torch.jit.trace(model, example), file)
    return file.getvalue()


def as_onnx(model: torch.nn.Module, example: torch.Tensor) -> bytes:
    """Its input `images` takes a batch of any size."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The newer exporter takes many seconds.
        options = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
        torch.onnx.export(model, (example,), file, dynamo=False, **options)
    return file.getvalue()


def picture(colour: str, mode: str = "RGB", size=(40, 30), form: str = "PNG") -> bytes:
    file = io.BytesIO()
    Image.new("RGB", size, colour).convert(mode).save(file, form)
    return file.getvalue()
