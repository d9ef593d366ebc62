"""The release whose interface this package has."""

from flambeau.commands.archiver.workflow import WORKFLOW_ARCHIVER_VERSION

__version__ = WORKFLOW_ARCHIVER_VERSION
