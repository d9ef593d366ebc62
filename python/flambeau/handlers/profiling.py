"""Run a handler's stages under the PyTorch profiler."""

from __future__ import annotations

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

logger = logging.getLogger(__name__)


def is_profiling() -> bool:
    """The variable is read for every batch, so that a handler can turn profiling on and off."""
    value = os.environ.get("ENABLE_TORCH_PROFILER", "")
    return value.strip().lower() not in ("", "0", "false", "no", "off")


@contextlib.contextmanager
def profiled(arguments: Mapping[str, Any] | None, model_name: str) -> Iterator[Any]:
    """Profile the block, write its trace, and log its costliest operations."""
    from torch import profiler

    options = dict(arguments or {"record_shapes": True})
    if "on_trace_ready" not in options:
        folder = os.path.join(tempfile.gettempdir(), "pytorch_profiler", model_name)
        options["on_trace_ready"] = profiler.tensorboard_trace_handler(folder)
        logger.info("Saving the profiler's trace in %s", folder)
    with profiler.profile(**options) as profile:
        yield profile
    if profile.profiler is not None:  # A schedule may have skipped this batch.
        logger.info("%s", profile.key_averages().table(sort_by="cpu_time_total", row_limit=10))
