"""The context that a handler is given."""

from flambeau.context import Context, RequestProcessor

__all__ = ["Context", "RequestProcessor"]
