"""TorchServe's envelopes, which unwrap requests before a handler and wrap its answers after."""

from flambeau.tensors.tensor import Tensor

__all__ = ["Tensor"]
