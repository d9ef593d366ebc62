"""`flambeau check`: what will work of a configuration, a store or a model."""
