"""What to package, and where."""

from flambeau.archiver.config import ModelArchiverConfig

__all__ = ["ModelArchiverConfig"]
