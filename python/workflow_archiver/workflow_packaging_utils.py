"""Make a manifest, for callers of `package_workflow`."""

from flambeau.commands.archiver.workflow import WORKFLOW_MANIFEST_PATH, workflow_manifest_json
from workflow_archiver.workflow_archiver_error import WorkflowArchiverError

__all__ = ["MANIFEST_FILE_NAME", "WAR_INF", "WorkflowArchiverError", "WorkflowExportUtils"]

WAR_INF, MANIFEST_FILE_NAME = WORKFLOW_MANIFEST_PATH.split("/")


class WorkflowExportUtils:
    @staticmethod
    def generate_manifest_json(args: object) -> str:
        return workflow_manifest_json(args)
