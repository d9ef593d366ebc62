"""A batch's failures and rows, for the worker and for the code that wraps a handler."""
