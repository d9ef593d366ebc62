"""The units that have an abbreviation."""

from flambeau.metrics.sample import Units

__all__ = ["MetricUnit", "Units"]

MetricUnit = Units()
