"""Run several requests' tensors as one input, if the model keeps its rows apart."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import torch

from flambeau.tensors.declared import Signature

logger = logging.getLogger(__name__)

Tensors = dict[str, Any]

# A model's shapes do not show whether it mixes rows, so this many joined runs are compared with
# running each request alone. The native ONNX worker has the same rules.
_TRIALS = 4
_TOLERANCE = 1e-4  # As a share of an output's largest value.
_TOLERANCE_16_BITS = 1e-2


class Joiner:
    def __init__(self, run: Callable[[Tensors], Tensors], signature: Signature) -> None:
        self._run = run
        self._trials_left = _TRIALS
        self._joins = all(
            side and all(tensor.shape and tensor.shape[0] == -1 for tensor in side.values())
            for side in signature
        )

    def run(self, requests: dict[int, Tensors]) -> dict[int, Tensors | Exception]:
        """Each request's outputs, or the error that it caused when it ran alone."""
        groups: dict[object, list[int]] = {}
        for index, inputs in requests.items():
            key = _join_key(inputs) if self._joins and len(requests) > 1 else None
            groups.setdefault(key or index, []).append(index)
        results: dict[int, Tensors | Exception] = {}
        for indices in groups.values():
            group = [requests[index] for index in indices]
            results.update(zip(indices, self._run_group(group, is_only=len(groups) == 1)))
        return results

    def _run_group(self, group: list[Tensors], is_only: bool) -> list[Any]:
        joined = self._run_joined(group, is_only) if self._joins and len(group) > 1 else None
        if joined is not None and not self._trials_left:
            return joined
        # Requests that are all the same would hide, for example, a maximum over the first axis.
        is_telling = joined is not None and not all(_equal(group[0], x) for x in group[1:])
        alone = [self._run_alone(inputs, is_only and len(group) == 1) for inputs in group]
        if joined is not None:
            if not all(map(_agree, joined, alone)):
                self._stop("its results differ from those of each request alone")
            elif is_telling:
                self._trials_left -= 1
        return alone

    def _run_alone(self, inputs: Tensors, is_last: bool) -> Tensors | Exception:
        try:
            outputs = self._run(inputs)
        except Exception as error:
            return error.with_traceback(None)
        if is_last:
            return outputs
        # An output may be a buffer of the model's, which its next run overwrites.
        return {name: x.clone() if torch.is_tensor(x) else x for name, x in outputs.items()}

    def _run_joined(self, group: list[Tensors], is_only: bool) -> list[Tensors] | None:
        rows = [len(next(iter(inputs.values()))) for inputs in group]
        inputs = {name: torch.cat([request[name] for request in group]) for name in group[0]}
        outputs = self._run_alone(inputs, is_only and not self._trials_left)
        if isinstance(outputs, Exception):
            return None
        for name, output in outputs.items():
            if not torch.is_tensor(output) or output.shape[:1] != (sum(rows),):
                self._stop(f"its output {name} does not have one row for each row of its inputs")
                return None
        shares = zip(*(output.cpu().split(rows) for output in outputs.values()))
        return [dict(zip(outputs, share)) for share in shares]

    def _stop(self, reason: str) -> None:
        self._joins = False
        logger.warning("The model's requests are no longer joined into one run, since %s", reason)


def _join_key(inputs: Tensors) -> object:
    """Requests can be joined if they have the same key. None is for a request that runs alone."""
    if len({len(tensor) for tensor in inputs.values()}) != 1:
        return None
    return frozenset((name, tensor.dtype, tensor.shape[1:]) for name, tensor in inputs.items())


def _equal(first: Tensors, second: Tensors) -> bool:
    return all(torch.equal(tensor, second[name]) for name, tensor in first.items())


def _agree(joined: Tensors, alone: Tensors | Exception) -> bool:
    if isinstance(alone, Exception) or joined.keys() != alone.keys():
        return False
    return all(_is_close(tensor, alone[name].cpu()) for name, tensor in joined.items())


def _is_close(joined: torch.Tensor, alone: torch.Tensor) -> bool:
    if joined.shape != alone.shape or not alone.is_floating_point() or not alone.numel():
        return torch.equal(joined, alone)
    share = _TOLERANCE_16_BITS if alone.element_size() == 2 else _TOLERANCE
    largest = alone.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(joined, alone, rtol=0, atol=share * largest, equal_nan=True)
