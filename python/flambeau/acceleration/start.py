"""Decide whether a loaded model can be accelerated, and if so, start.

This module imports no heavy library, since workers without torch use it too.
"""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from flambeau import extras
from flambeau.acceleration.offer import Declined, Offer, describe_error
from flambeau.context import Context
from flambeau.loading.compiling import is_ipex_enabled

logger = logging.getLogger(__name__)

Send = Callable[[dict[str, Any]], None]

_LIBRARIES = ("onnxruntime", "onnx", "onnxscript")
_PYTHON_MIN = (3, 10)  # On an earlier Python, the extra installs nothing.
_TORCH_MIN = (2, 9)  # An earlier exporter does not say which shapes its result is valid for.


class Reporter:
    """Tells the server of each change of state, and logs the outcome in one line."""

    def __init__(self, precision: str, send: Send) -> None:
        self.precision = precision
        self._send = send

    def preparing(self, **facts: Any) -> None:
        self._send({"state": "preparing", "precision": self.precision, **facts})

    def active(self, **facts: Any) -> None:
        logger.info(
            "Acceleration is active: %s in %s is %.2f times as fast as torch",
            *(facts["engine"], self.precision, facts["gain"]),
        )
        self._send({"state": "active", "precision": self.precision, **facts})

    def declined(self, reason: str, **facts: Any) -> None:
        logger.info("Acceleration is declined, and the model stays on torch: %s", reason)
        self._send({"state": "declined", "precision": self.precision, "reason": reason, **facts})


def start(setting: str, handle: object, context: Context, send: Send) -> None:
    """Start on the handler's thread, and return at once. `setting` is the `LOAD` frame's."""
    is_automatic = setting == "auto"
    if is_automatic and (not _is_built_in(getattr(handle, "__self__", None)) or _shortage()):
        return
    reporter = Reporter("float32" if is_automatic else setting, send)
    try:
        offer = _offer_of(_handler_behind(handle))
        if shortage := _shortage():
            raise Declined(shortage)
        from flambeau.acceleration.accelerator import Accelerator

        Accelerator(offer, context.system_properties["model_dir"], reporter, is_automatic).start()
    except Exception as error:
        reporter.declined(describe_error(error))


def _handler_behind(handle: object) -> object:
    """The object whose method `handle` is, or the one handler in a plain function's module."""
    if hasattr(handle, "__self__"):
        return handle.__self__
    values = getattr(handle, "__globals__", {}).values()
    found = {id(value): value for value in values if hasattr(type(value), "_acceleration_offer")}
    return found.popitem()[1] if len(found) == 1 else None


def _is_built_in(handler: object) -> bool:
    is_ours = type(handler).__module__.startswith(("flambeau.handlers.", "flambeau.hub."))
    return is_ours and hasattr(handler, "_acceleration_offer")


def _shortage() -> str | None:
    """What is missing for an engine to run, as a sentence."""
    if sys.version_info < _PYTHON_MIN:
        return f"It needs Python {_PYTHON_MIN[0]}.{_PYTHON_MIN[1]} or later."
    if any(importlib.util.find_spec(name) is None for name in _LIBRARIES):
        return extras.shortage(_LIBRARIES, "fast")
    version = str(getattr(sys.modules.get("torch"), "__version__", ""))
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < _TORCH_MIN:
        return f"It needs torch {_TORCH_MIN[0]}.{_TORCH_MIN[1]} or later, and this is {version}."
    return None


def _offer_of(handler: Any) -> Offer:
    if not hasattr(handler, "_acceleration_offer"):
        raise Declined("The handler does not extend BaseHandler.")
    offer: Offer = handler._acceleration_offer()
    model, torch = offer.model, sys.modules.get("torch")
    weights = os.fspath(getattr(handler, "model_pt_path", None) or "")
    is_compiled = hasattr(model, "_orig_mod") or getattr(model, "_compiled_call_impl", None)
    if is_compiled or weights.lower().endswith((".pt2", ".so")):
        raise Declined("The model is already compiled or exported with pt2.")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise Declined("The handler's self.model is not a torch module.")
    if is_ipex_enabled():
        raise Declined("The model is already optimized with IPEX.")
    devices = {tensor.device.type for tensor in (*model.parameters(), *model.buffers())}
    devices.add(str(getattr(handler, "device", None) or "cpu").partition(":")[0])
    if others := sorted(devices - {"cpu"}):
        raise Declined(f"The model is on {others[0]}, and the engine runs only on a CPU.")
    return offer
