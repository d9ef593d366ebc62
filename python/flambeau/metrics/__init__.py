"""The metrics that handlers report through `context.metrics`."""
