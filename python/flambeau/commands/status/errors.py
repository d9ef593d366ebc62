"""Why there is no report."""


class StatusError(Exception):
    """Its text is worded for the user."""
