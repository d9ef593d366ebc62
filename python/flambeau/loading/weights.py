"""Build a model and load its state dict, without filling its weights twice.

The constructor and `load_state_dict` run as usual, with their hooks, tied weights and errors. Only
two operations change. Filling a tensor with random numbers is put off until something reads the
tensor, which usually never happens. Copying a tensor from the checkpoint takes over the
checkpoint's memory instead, where no code could tell the difference.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.nn import init
from torch.overrides import TorchFunctionMode

from flambeau.loading.checkpoint_forms import unwrap_state, whole_model
from flambeau.loading.weights_file import read_checkpoint

_FILLS = (
    torch.Tensor.uniform_,
    torch.Tensor.normal_,
    init.uniform_,
    init.normal_,
    init.kaiming_uniform_,
)
_METADATA = ("dim", "size", "numel", "shape", "ndim", "dtype", "device", "is_meta", "grad_fn")
# Smaller tensors are left alone: they gain little, and include buffers that modules resize.
_BYTES_MIN = 16 * 1024
_CHOSEN_SEED_MAX = 2**32  # A larger seed is one that torch drew itself, not the model's choice.


def build_with_weights(build: Callable[[], Any], path: str, model_dir: str, device: Any) -> Any:
    """What `build` makes, with the checkpoint's weights. A pickled model is returned instead."""
    checkpoint = read_checkpoint(path, model_dir, device)
    if (model := whole_model(checkpoint)) is not None:
        return model
    shortcuts: Any = _Shortcuts()
    with shortcuts:
        model = build()
    shortcuts.spare.update(_address(tensor) for tensor in _tensors(checkpoint))
    try:
        # Try it as it is first, since the model's own `load_state_dict` may expect that form.
        with shortcuts:
            model.load_state_dict(checkpoint)
    except (RuntimeError, AttributeError):  # The second is for a key that is not a string.
        state = unwrap_state(checkpoint, set(model.state_dict()))
        if state is None:
            raise
        with shortcuts:
            model.load_state_dict(state)
    for address in list(shortcuts.fills):
        shortcuts.fill(address)
    return model


class _Shortcuts(TorchFunctionMode):
    """Intercepts torch's calls. Tracks a tensor by its storage's address, which its views share."""

    def __init__(self) -> None:
        self.fills: dict[int, Callable[[], Any]] = {}  # The random fills that have been put off.
        self.spare: set[int] = set()  # The checkpoint's storages that the model has not taken.
        self._takers: dict[int, torch.Tensor] = {}  # The tensors that took a storage, by `id`.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _name(func) in _METADATA:
            return func(*args, **kwargs)
        target: Any = args[0] if args else kwargs.get("tensor")
        if func in _FILLS and _is_sole_owner(target) and _is_unrepeatable(kwargs):
            self.fills[_address(target)] = lambda: func(*args, **kwargs)
            return target
        if func is torch.Tensor.copy_ and len(args) == 2 and self._take(*args):
            return target
        if self.fills:
            for tensor in _tensors((args, kwargs)):
                self.fill(_address(tensor))
        return func(*args, **kwargs)

    def fill(self, address: int) -> None:
        if address in self.fills:
            # The model may have set a seed since this fill was put off. If so, the fill must not
            # use up numbers from the seeded sequence.
            with torch.no_grad(), torch.random.fork_rng([], enabled=_is_seeded()):
                self.fills.pop(address)()

    def _take(self, target: Any, source: Any) -> bool:
        """Try to give `target` the memory of `source`. On False, the caller must copy as usual."""
        if not (_is_plain(target) and isinstance(source, torch.Tensor)) or torch.is_grad_enabled():
            return False
        if id(target) in self._takers:  # Tied weights are loaded once for each name.
            if _is_plain(source) and target.is_set_to(source):
                return True
            del self._takers[id(target)]
            target.data = target.clone()
        if not _is_sole_owner(target) or target is source:
            return False
        self.fills.pop(_address(target), None)
        if not _is_plain(source) or _address(source) not in self.spare:
            return False
        if _layout(source) != _layout(target):
            return False
        self.spare.remove(_address(source))
        self._takers[id(target)] = target
        target.data = source
        return True


def _name(func: Any) -> str:
    name = getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", "") if name == "__get__" else name


def _is_seeded() -> bool:
    return torch.initial_seed() <= _CHOSEN_SEED_MAX


def _is_unrepeatable(kwargs: Mapping[str, Any]) -> bool:
    """Whether a fill is unseeded. A seeded one must run, since later numbers depend on it."""
    return kwargs.get("generator") is None and not _is_seeded()


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.device.type == "cpu"
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_nested)
    )


def _is_sole_owner(value: Any) -> bool:
    """Whether `value` is a large tensor that covers its whole storage, and has no views."""
    count_users = getattr(torch._C, "_storage_Use_Count", None)
    if count_users is None or not _is_plain(value):
        return False
    storage = value.untyped_storage()  # This object is the storage's second user.
    is_whole = storage.nbytes() == value.numel() * value.element_size() >= _BYTES_MIN
    return bool(is_whole and count_users(storage._cdata) == 2)


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)
    elif _is_plain(value):
        yield value
