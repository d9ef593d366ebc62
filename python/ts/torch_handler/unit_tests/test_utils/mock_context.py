"""A context for testing a handler with no server."""

from flambeau.handlers.mock_context import MockContext

__all__ = ["MockContext"]
