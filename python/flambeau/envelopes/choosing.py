"""Put a handler behind the envelope that its model or the server names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flambeau.envelopes.base import BaseEnvelope, BodyEnvelope
from flambeau.envelopes.instances import JSONEnvelope, KServeEnvelope
from flambeau.envelopes.kservev2 import KServev2Envelope
from flambeau.tensors.declared import read_signature

NOT_CONTINUOUS = "it is not applied to a model with continuousBatching"

Handle = Callable[[Any, Any], Any]

ENVELOPES: dict[str, Callable[[Handle], BaseEnvelope]] = {
    "body": BodyEnvelope,
    "json": JSONEnvelope,
    "kserve": KServeEnvelope,
    "kservev2": KServev2Envelope,
}
TENSORS = "tensors"


def choose_envelope(name: str, mode: str) -> Callable[[Handle, Any], Handle] | None:
    """The function that wraps a loaded handler, given its context, in the envelope `name`.

    The result is None if that envelope does not apply to a model in this `mode`.
    """
    if name not in ENVELOPES and name != TENSORS:
        names = ", ".join([*ENVELOPES, TENSORS])
        raise ValueError(f"service_envelope is {name!r}, but must be one of {names}")
    # Under continuous batching, a request has a body to unwrap only in its first step.
    if mode == "continuous" and name != "body":
        return None
    if name != TENSORS:
        return lambda handle, _: ENVELOPES[name](handle).handle
    return _wrap_tensors


def _wrap_tensors(handle: Handle, context: Any) -> Handle:
    # This imports NumPy, which must come after the handler has had its say on the environment.
    from flambeau.envelopes.tensors import TensorsEnvelope

    signature = getattr(context, "tensor_signature", None)  # Set by the handler of torch programs.
    return TensorsEnvelope(
        handle, context, signature or read_signature(context.model_yaml_config)
    ).handle
