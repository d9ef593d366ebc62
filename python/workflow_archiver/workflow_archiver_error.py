"""The workflow archiver's own error, which is the model archiver's too."""

from flambeau.commands.archiver.config import ModelArchiverError as WorkflowArchiverError

__all__ = ["WorkflowArchiverError"]
