"""Find a model's state dict inside a checkpoint that a training script saved."""

from __future__ import annotations

import copy
import logging
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

logger = logging.getLogger(__name__)

_WRAPPERS = (
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "module",
    "net",
    "network",
    "weights",
    "params",
)
# DataParallel and DistributedDataParallel add the first, torch.compile the second, and a Lightning
# module usually the third.
_PREFIXES = ("module.", "_orig_mod.", "model.")
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def whole_model(checkpoint: Any) -> Any:
    """The model, if `torch.save` was given the model itself. Otherwise None."""
    if isinstance(checkpoint, _PARALLEL):
        return checkpoint.module
    return checkpoint if isinstance(checkpoint, torch.nn.Module) else None


def unwrap_state(checkpoint: Any, keys: set[str]) -> Mapping[str, Any] | None:
    """The state dict inside `checkpoint` that has exactly `keys` once its prefixes are removed."""
    for steps, found in _candidates(checkpoint):
        state: Any = OrderedDict(found)
        state._metadata = copy.copy(getattr(found, "_metadata", {}))  # The modules' versions
        while state.keys() != keys and (prefix := _common_prefix(state)):
            consume_prefix_in_state_dict_if_present(state, prefix)
            steps.append(f"removed the prefix {prefix!r} from the keys")
        if steps and state.keys() == keys:
            logger.info("To load the weights, the worker %s", " and ".join(steps))
            return state  # type: ignore[no-any-return]
    return None


def _candidates(checkpoint: Any) -> Iterator[tuple[list[str], Mapping[str, Any]]]:
    if not isinstance(checkpoint, Mapping):
        return
    yield [], checkpoint
    for name in _WRAPPERS:
        inner = checkpoint.get(name)
        inner = inner.state_dict() if isinstance(inner, torch.nn.Module) else inner
        if isinstance(inner, Mapping):
            yield [f"took the checkpoint's {name!r}"], inner


def _common_prefix(state: Mapping[Any, Any]) -> str | None:
    for prefix in _PREFIXES if state else ():
        if all(isinstance(key, str) and key.startswith(prefix) for key in state):
            return prefix
    return None
