"""Mistakes in a handler's use of the metrics calls."""


class MetricsCacheKeyError(KeyError):
    """No metric has that name and type."""


class MetricsCacheTypeError(TypeError):
    """An argument is of the wrong type."""


class MetricsCacheValueError(ValueError):
    """A unit does not suit the call."""
