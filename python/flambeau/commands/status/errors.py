"""Why there is no report."""


class StatusError(Exception):
    """The text is the whole message for the user."""
