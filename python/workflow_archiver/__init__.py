"""The import names of `torch-workflow-archiver`. See `flambeau.commands.archiver`."""

from workflow_archiver import version

__version__ = version.__version__
