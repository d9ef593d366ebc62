"""Measure Flambeau and its rivals side by side. `make bench` runs this package."""
