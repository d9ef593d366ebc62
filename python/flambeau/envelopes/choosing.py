"""Put a handler behind the envelope that `service_envelope` names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flambeau.envelopes.base import BaseEnvelope, BodyEnvelope
from flambeau.envelopes.instances import JSONEnvelope, KServeEnvelope
from flambeau.envelopes.kservev2 import KServev2Envelope

NOT_CONTINUOUS = "it is not applied to a model with continuousBatching"

#: Takes the handler's `handle` function.
MakeEnvelope = Callable[[Callable[[Any, Any], Any]], BaseEnvelope]

ENVELOPES: dict[str, MakeEnvelope] = {
    "body": BodyEnvelope,
    "json": JSONEnvelope,
    "kserve": KServeEnvelope,
    "kservev2": KServev2Envelope,
}


def choose_envelope(name: str, mode: str) -> MakeEnvelope | None:
    """The envelope called `name`, or None if it does not apply to a model in this `mode`."""
    if name not in ENVELOPES:
        raise ValueError(f"service_envelope is {name!r}, but must be one of {', '.join(ENVELOPES)}")
    # Under continuous batching, a request has a body to unwrap only in its first step.
    if mode == "continuous" and name != "body":
        return None
    return ENVELOPES[name]
