"""Fills a model's folder in a handler's tests."""

from flambeau.handlers.model_folder import copy_files, download_model

__all__ = ["copy_files", "download_model"]
