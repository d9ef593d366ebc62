"""Measure how closely the engine's answers match torch's."""

from __future__ import annotations

from typing import NamedTuple

import torch

from flambeau.acceleration.calls import Tensors

#: In float32, no number may differ by more than this share of its tensor's largest magnitude.
RELATIVE_DIFFERENCE_MAX = 1e-4
#: In int8, each input's answer must have at least this cosine to torch's.
COSINE_MIN = 0.99


class Agreement(NamedTuple):
    """The worst that was seen. The defaults describe equal answers."""

    difference: float = 0.0
    relative_difference: float = 0.0
    cosine: float = 1.0

    def join(self, other: Agreement) -> Agreement:
        return Agreement(
            max(self.difference, other.difference),
            max(self.relative_difference, other.relative_difference),
            min(self.cosine, other.cosine),
        )

    def complaint(self, precision: str, slack: float = 1) -> str | None:
        """Why this is not close enough, if so. `slack` multiplies the error that is allowed."""
        if self == _UNLIKE:
            return "The engine's answers differ from torch's in shape, type or exact values."
        if precision == "int8":
            least = 1 - (1 - COSINE_MIN) * slack
            if self.cosine < least:
                return (
                    f"In int8, an answer's cosine to float32 is {self.cosine:.4f}, and "
                    f"{least:g} is needed. Try float32."
                )
        elif self.relative_difference > RELATIVE_DIFFERENCE_MAX * slack:
            return f"The engine's answers differ from torch's by up to {self.difference:.2g}."
        return None

    def facts(self, precision: str) -> dict[str, float]:
        if self == _UNLIKE:
            return {}
        cosine = {"leastCosine": round(self.cosine, 5)} if precision == "int8" else {}
        return {"largestDifference": float(f"{self.difference:.3g}"), **cosine}


_UNLIKE = Agreement(float("inf"), float("inf"), -1.0)


def compare(actual: Tensors, expected: Tensors) -> Agreement:
    total = Agreement() if len(actual) == len(expected) else _UNLIKE
    for ours, theirs in zip(actual, expected):
        total = total.join(_compare_one(ours, theirs))
    return total


def _compare_one(actual: torch.Tensor, expected: torch.Tensor) -> Agreement:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return _UNLIKE
    if torch.equal(actual, expected):
        return Agreement()
    if not expected.is_floating_point():
        return _UNLIKE
    # Infinities, such as the score of a masked class, must be in the same places.
    finite = expected.isfinite() & actual.isfinite()
    if not torch.allclose(actual[~finite], expected[~finite], equal_nan=True):
        return _UNLIKE
    rows = len(expected) if expected.dim() > 1 else 1
    ours, theirs = (t.where(finite, 0).reshape(rows, -1).double() for t in (actual, expected))
    difference = float((ours - theirs).abs().max())
    cosines = torch.cosine_similarity(ours, theirs, eps=1e-30).where((ours != theirs).any(1), 1)
    largest = max(float(theirs.abs().max()), 1e-30)
    return Agreement(difference, difference / largest, float(cosines.min()))
