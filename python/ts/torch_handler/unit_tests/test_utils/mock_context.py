"""A context for testing a handler with no server."""

from flambeau.files.model_files import get_yaml_config
from flambeau.handlers.mock_context import MockContext
from flambeau.metrics.store import MetricsStore

__all__ = ["MetricsStore", "MockContext", "get_yaml_config"]
