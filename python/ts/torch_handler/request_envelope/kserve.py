"""The `kserve` envelope."""

import logging

from flambeau.envelopes.base import BaseEnvelope
from flambeau.envelopes.instances import KServeEnvelope

__all__ = ["BaseEnvelope", "KServeEnvelope", "logger"]


logger = logging.getLogger(__name__)
