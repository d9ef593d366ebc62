"""The `body` envelope."""

from flambeau.envelopes.base import BaseEnvelope, BodyEnvelope

__all__ = ["BaseEnvelope", "BodyEnvelope"]
