"""The result of a request that has nothing to send yet, under continuous batching."""


class _Pending(bytes):
    """Empty bytes encode like any other result, and the subclass tells them from a real b""."""


#: A built-in handler that has no stopping criteria returns this for a request that must go on to
#: the next step, but has nothing to send yet.
PENDING = _Pending()
