"""Run a model and its engine on the same inputs, and compare their answers and their speed."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

import torch

from flambeau.acceleration.agreement import Agreement, compare
from flambeau.acceleration.calls import Form, Tensors, split_output
from flambeau.acceleration.engine import Engine
from flambeau.acceleration.export import Axis
from flambeau.acceleration.offer import Offer
from flambeau.acceleration.shapes import ShapeRule, resized, shapes_of

_ROUNDS_MIN = 3
_ROUNDS_MAX = 25
_TIMING_S = 1.5


class Trial:
    def __init__(self, offer: Offer, form: Form, samples: list[Tensors]) -> None:
        self.offer = offer
        self.form = form
        self.samples = samples

    def eager(self, tensors: Tensors) -> Tensors:
        args, kwargs = self.form.call(tensors)
        return split_output(self.offer.model.forward(*args, **kwargs))[1]

    def agreement(self, engine: Engine, inputs: list[Tensors], precision: str) -> Agreement:
        total = Agreement()
        for tensors in inputs:
            actual, expected = engine.run(tensors), self.eager(tensors)
            if precision == "int8":
                actual, expected = self.digest(tensors, actual), self.digest(tensors, expected)
            total = total.join(compare(actual, expected))
        return total

    def digest(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        digest = self.offer.digest
        return digest(self.form.call(inputs), outputs) if digest else outputs

    def unseen_inputs(self, rule: ShapeRule, free_axes: list[list[Axis]]) -> list[Tensors]:
        """Variations of the first sample, with other values and with other sizes."""
        first = self.samples[0]
        changed = [_with_other_values(tensor) for tensor in first]
        base = changed if self._is_valid(changed) else first
        variations = [base]
        for axes in free_axes:
            size = first[axes[0][0]].shape[axes[0][1]]
            variations += [_with_size(base, axes, other) for other in _other_sizes(size)]
        return [
            each for each in variations if rule.allows(shapes_of(each)) and self._is_valid(each)
        ]

    def unfit_for_one(self, engine: Engine, free_axes: list[list[Axis]]) -> Iterator[Axis]:
        """The axes on which a size of 1 goes wrong, as it does in a model that calls `squeeze`."""
        for axes in free_axes:
            with contextlib.suppress(Exception):
                single = _with_size(self.samples[0], axes, 1)
                if not self.agreement(engine, [single], "float32").complaint("float32"):
                    continue
            yield axes[0]

    def gain(self, engine: Callable[[Tensors], object], inputs: list[Tensors]) -> float:
        """How many times as fast as torch the engine is."""
        rival = self.offer.rival
        eager = (lambda tensors: rival(self.form.call(tensors))) if rival else self.eager
        return speedup(eager, engine, inputs)

    def _is_valid(self, tensors: Tensors) -> bool:
        try:
            self.eager(tensors)
        except Exception:
            return False
        return True


def speedup(
    old: Callable[[Tensors], object], new: Callable[[Tensors], object], inputs: list[Tensors]
) -> float:
    """How many times as fast `new` is, in CPU time on one thread.

    The two take turns, and the median ratio counts, so that other load affects both alike.
    """
    ratios: list[float] = []
    deadline = time.process_time() + _TIMING_S
    for _ in range(_ROUNDS_MAX):
        if len(ratios) >= _ROUNDS_MIN and time.process_time() > deadline:
            break
        times = [(_seconds(old, each), _seconds(new, each)) for each in inputs]
        before, after = map(sum, zip(*times))
        ratios.append(before / max(after, 1e-9))
    return statistics.median(ratios)


def _seconds(run: Callable[[Tensors], object], tensors: Tensors) -> float:
    started = time.process_time()
    run(tensors)
    return time.process_time() - started


def _with_other_values(tensor: torch.Tensor) -> torch.Tensor:
    """Integers may be indexes or masks, so they are only reordered."""
    if not tensor.is_floating_point():
        return tensor.flip(0) if tensor.dim() else tensor
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0))
    if not tensor.any():  # A request that only warms the model up is often all zeros.
        return noise.to(tensor.dtype)
    return tensor * (1 + 0.3 * noise.to(tensor.dtype))


def _other_sizes(size: int) -> list[int]:
    return [size + 3] if size <= 4 else [size // 2 + 1, size + 3]


def _with_size(tensors: Tensors, axes: list[Axis], size: int) -> Tensors:
    tensors = list(tensors)
    for index, axis in axes:
        tensors[index] = resized(tensors[index], axis, size)
    return tensors
