"""`flambeau check`: report what will work and what will fail in settings, a store or a model."""
