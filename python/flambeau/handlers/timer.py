"""Time a handler's stages, when its model's YAML asks for that."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


def timed(method: _Method) -> _Method:
    """Report each call as the gauge `ts_handler_<name>`, if `handler.profile` is true."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        context = getattr(self, "context", None)
        if context is None or not _wants_profile(context):
            return method(self, *args, **kwargs)
        elapsed_ms = _start_stopwatch()
        result = method(self, *args, **kwargs)
        context.metrics.add_time(f"ts_handler_{method.__name__}", elapsed_ms())
        return result

    return cast(_Method, wrapper)


def _wants_profile(context: object) -> bool:
    settings = (getattr(context, "model_yaml_config", None) or {}).get("handler")
    return isinstance(settings, dict) and bool(settings.get("profile"))


def _start_stopwatch() -> Callable[[], float]:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_available():
        started = time.perf_counter()
        return lambda: (time.perf_counter() - started) * 1000

    # A CUDA call returns before its work is done, so only the device can time it.
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()

    def elapsed_ms() -> float:
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    return elapsed_ms
