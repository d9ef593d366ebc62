"""The archiver's own error."""

from flambeau.archiver.config import ModelArchiverError

__all__ = ["ModelArchiverError"]
