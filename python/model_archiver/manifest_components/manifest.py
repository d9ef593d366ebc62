"""The runtimes that a manifest can name."""

from flambeau.archiver.config import RuntimeType

__all__ = ["RuntimeType"]
