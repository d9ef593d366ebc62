"""Store a classifier's convolutions channels-last, the order in which oneDNN computes.

In torch's usual order, every convolution reorders its input and output, and pooling is slow. With
one image in a batch that is about a third of ResNet-18's time.
"""

from __future__ import annotations

import copy
import ctypes
import functools
import logging
import platform
import re
from collections.abc import Mapping
from typing import Any

import torch

from flambeau.loading.weights_file import read_derived

logger = logging.getLogger(__name__)

_TRIAL_SHAPE = (2, 3, 224, 224)
_TOLERANCE = 1e-4  # As a fraction of the largest score
_ORDER_ERROR = re.compile("view size is not compatible|contiguous")

Weights = dict[str, torch.Tensor]


def wants_channels_last(model_yaml_config: Mapping[str, Any]) -> bool:
    settings = model_yaml_config.get("handler")
    choice = settings.get("channels_last", True) if isinstance(settings, Mapping) else True
    if not isinstance(choice, bool):
        raise ValueError(f"channels_last is {choice!r}, but must be true or false")
    return choice


def use_channels_last(model: Any, checkpoint: str, model_dir: str) -> list[torch.Tensor]:
    """Switch the model's convolutions to channels-last, if a trial shows that its scores hold.

    Returns the weights that were reordered.
    """
    has_onednn: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    if platform.machine() != "x86_64" or not has_onednn or not _is_copyable(model):
        return []
    weights = _convolution_weights(model)
    if len(weights) < 2:  # A vision transformer has a single convolution, and gains nothing.
        return []
    changed = []
    for name, tensor in read_derived(checkpoint, model_dir, functools.partial(_try, model)).items():
        # Another worker may have made these tensors. A weight that is not in the checkpoint is
        # random, and so can differ between the workers.
        if name in weights and torch.equal(weights[name], tensor):
            weights[name].data = tensor
            changed.append(weights[name])
    # glibc would keep the trial's memory, which is more than twice the model's.
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
    return changed


def undo_if_to_blame(reordered: list[torch.Tensor], error: RuntimeError) -> bool:
    """If the memory order caused `error`, restore the usual order and empty `reordered`.

    This can happen despite the trial, which computes no gradients and may miss a rare branch.
    """
    if not reordered or not _ORDER_ERROR.search(str(error)):
        return False
    _log_usual_order(error)
    while reordered:
        weight = reordered.pop()
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    return True


def _is_copyable(model: Any) -> bool:
    """Whether a trial can run on a copy. With hooks it cannot: they would reach the original."""
    return isinstance(model, torch.nn.Module) and not any(
        module._forward_hooks or module._forward_pre_hooks for module in model.modules()
    )


def _convolution_weights(model: torch.nn.Module) -> Weights:
    return {
        name: module.weight
        for name, module in model.named_modules()
        if type(module) is torch.nn.Conv2d
        and type(getattr(module, "weight", None)) is torch.nn.Parameter
        and module.weight.dtype == torch.float32
    }


def _try(model: torch.nn.Module) -> Weights:
    """The reordered weights, or none if the order changes the scores or breaks a `view` call."""
    try:
        expected = _run_copy(model, torch.preserve_format)
        scores = _run_copy(model, torch.channels_last)
        largest = float(expected.abs().nan_to_num(posinf=0).max())  # A masked class is infinite.
        torch.testing.assert_close(scores, expected, rtol=0, atol=_TOLERANCE * largest)
    except Exception as error:
        _log_usual_order(error)
        return {}
    return {
        name: weight.data.to(memory_format=torch.channels_last)
        for name, weight in _convolution_weights(model).items()
    }


def _run_copy(model: torch.nn.Module, order: torch.memory_format) -> Any:
    """Run a trial on a copy, since a model may keep statistics or caches of the inputs it sees."""
    model = copy.deepcopy(model)
    for weight in _convolution_weights(model).values():
        weight.data = weight.data.to(memory_format=order)
    images = torch.randn(_TRIAL_SHAPE, generator=torch.Generator().manual_seed(0))
    # Avoid `inference_mode`: a tensor that a library caches under it can never take part in
    # gradients, which explanations need.
    with torch.no_grad(), torch.random.fork_rng([]):
        return model(images)


def _log_usual_order(error: Exception) -> None:
    cause = str(error).partition("\n")[0]
    logger.info("The model keeps torch's usual memory order, which is slower: %s", cause)
