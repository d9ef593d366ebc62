"""The handler that most others extend, and which optional libraries it can use."""

from flambeau.handlers.base import BaseHandler, logger
from flambeau.handlers.labels import load_label_mapping
from flambeau.handlers.timer import timed
from flambeau.loading.classes import list_classes_from_module
from flambeau.loading.compiling import check_valid_pt2_backend, is_installed, is_ipex_enabled
from flambeau.loading.onnx_session import setup_ort_session

__all__ = [
    "BaseHandler",
    "check_valid_pt2_backend",
    "list_classes_from_module",
    "load_label_mapping",
    "logger",
    "setup_ort_session",
    "timed",
]


PT2_AVAILABLE = PT230_AVAILABLE = PROFILER_AVAILABLE = is_installed("torch")
ONNX_AVAILABLE = is_installed("onnxruntime")
XLA_AVAILABLE = is_installed("torch_xla")
IPEX_AVAILABLE = is_ipex_enabled()
