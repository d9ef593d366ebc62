"""The result of a request that has nothing to send yet, under continuous batching."""


class _Pending(bytes):
    """Empty, so that it is encoded like any result, and a type of its own, so that it is unique."""


#: From a built-in handler with no stopping criteria: the request has nothing to send yet.
PENDING = _Pending()
