"""Make a manifest, for callers of `package_workflow`."""

from flambeau.commands.archiver.workflow import workflow_manifest_json


class WorkflowExportUtils:
    @staticmethod
    def generate_manifest_json(args: object) -> str:
        return workflow_manifest_json(args)
