"""The runtimes that a manifest can name."""

from flambeau.commands.archiver.config import RuntimeType

__all__ = ["RuntimeType"]
