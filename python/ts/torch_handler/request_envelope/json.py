"""The `json` envelope."""

from flambeau.envelopes.base import BaseEnvelope
from flambeau.envelopes.instances import JSONEnvelope

__all__ = ["BaseEnvelope", "JSONEnvelope"]
