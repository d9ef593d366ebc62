"""What handlers take from TorchServe's service module."""

import logging

from flambeau.commands.in_process import PREDICTION_METRIC, Service
from flambeau.context import Context, RequestProcessor
from flambeau.errors import PredictionException
from flambeau.files.model_files import get_yaml_config
from flambeau.metrics.sink import emit_metrics

__all__ = [
    "PREDICTION_METRIC",
    "Context",
    "PredictionException",
    "RequestProcessor",
    "Service",
    "emit_metrics",
    "get_yaml_config",
    "logger",
]


logger = logging.getLogger(__name__)
