"""Helpers for models that are split across ranks."""
