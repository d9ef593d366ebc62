"""Install a model's own Python packages, once."""
