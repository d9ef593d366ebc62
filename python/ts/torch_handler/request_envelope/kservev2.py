"""The `kservev2` envelope."""

import logging

from flambeau.envelopes.base import BaseEnvelope
from flambeau.envelopes.kservev2 import KServev2Envelope

__all__ = ["BaseEnvelope", "KServev2Envelope", "logger"]


logger = logging.getLogger(__name__)
