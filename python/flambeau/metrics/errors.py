"""Mistakes in a handler's use of the metrics calls."""


class MetricsCacheKeyError(KeyError):
    """No metric has that name and type."""


class MetricsCacheTypeError(TypeError):
    """An argument is of the wrong type."""


class MetricsCacheValueError(ValueError):
    """A unit does not suit the call."""


class MetricsCacheIOError(OSError):
    """The metrics file cannot be read."""


class GeneralMetricsCacheError(Exception):
    """For handlers that raise or catch it. Flambeau always raises one of the errors above."""
