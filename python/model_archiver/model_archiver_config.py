"""What to package, and where."""

from flambeau.commands.archiver.config import ModelArchiverConfig

__all__ = ["ModelArchiverConfig"]
