"""What handlers take from TorchServe's service module."""

from flambeau.errors import PredictionException
from flambeau.metrics.sink import emit_metrics

__all__ = ["PredictionException", "emit_metrics"]
