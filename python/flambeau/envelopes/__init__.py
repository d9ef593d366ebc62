"""Envelopes, which unwrap requests and wrap answers, and the tensors of KServe's v2 protocol."""

from flambeau.tensors.tensor import Tensor

__all__ = ["Tensor"]
