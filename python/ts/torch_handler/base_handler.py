"""The handler that most others extend, and which optional libraries it can use."""

from flambeau.handlers.base import BaseHandler, logger
from flambeau.loading.compiling import is_installed, is_ipex_enabled
from flambeau.loading.onnx_session import setup_ort_session

__all__ = ["BaseHandler", "logger", "setup_ort_session"]

PT2_AVAILABLE = PROFILER_AVAILABLE = is_installed("torch")
ONNX_AVAILABLE = is_installed("onnxruntime")
XLA_AVAILABLE = is_installed("torch_xla")
IPEX_AVAILABLE = is_ipex_enabled()
