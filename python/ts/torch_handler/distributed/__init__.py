"""Base classes for models that are split across ranks."""
