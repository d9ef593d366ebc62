"""What to package, and where."""

from flambeau.commands.archiver.config import ModelArchiverConfig, RuntimeType

__all__ = ["ModelArchiverConfig", "RuntimeType"]
