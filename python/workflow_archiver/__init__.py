"""The import names of `torch-workflow-archiver`. See `flambeau.commands.archiver`."""

from flambeau.commands.archiver.workflow import WORKFLOW_ARCHIVER_VERSION

__version__ = WORKFLOW_ARCHIVER_VERSION
