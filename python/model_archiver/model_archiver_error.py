"""The archiver's own error."""

from flambeau.commands.archiver.config import ModelArchiverError

__all__ = ["ModelArchiverError"]
