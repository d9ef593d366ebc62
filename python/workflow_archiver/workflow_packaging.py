"""The workflow archiver's entry points. Both report an error in one line and exit."""

from flambeau.commands.archiver.cli import exit_on_error
from flambeau.commands.archiver.workflow import (
    build_workflow,
    workflow_manifest_json,
)
from workflow_archiver.arg_parser import ArgParser
from workflow_archiver.workflow_archiver_error import WorkflowArchiverError
from workflow_archiver.workflow_packaging_utils import WorkflowExportUtils

__all__ = [
    "ArgParser",
    "WorkflowArchiverError",
    "WorkflowExportUtils",
    "generate_workflow_archive",
    "package_workflow",
]


def generate_workflow_archive() -> None:
    """The command: reads `sys.argv`."""
    args = ArgParser.workflow_archiver_args_parser().parse_args()
    package_workflow(args, workflow_manifest_json(args))


def package_workflow(args: object, manifest: str) -> None:
    """Build an archive whose manifest is this JSON text. `args` has the flags as attributes."""
    with exit_on_error():
        build_workflow(args, manifest)
