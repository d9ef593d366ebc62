"""Package a workflow: `torch-workflow-archiver`. Its models stay in archives of their own."""

from __future__ import annotations

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

from flambeau.commands.archiver.build import check_name, check_output, write_whole
from flambeau.commands.archiver.config import ModelArchiverError
from flambeau.commands.archiver.contents import list_files
from flambeau.commands.archiver.formats import FORMATS, Package

WORKFLOW_ARCHIVER_VERSION = "0.2.15"
WORKFLOW_MANIFEST_PATH = "WAR-INF/MANIFEST.json"


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torch-workflow-archiver",
        description="Package a workflow's specification and functions as one archive.",
    )
    add = parser.add_argument
    add("--workflow-name", required=True, help="the workflow's name, which also names the output")
    add("--spec-file", required=True, help="the YAML file that lists the models and the graph")
    add("--handler", help="the Python file that holds the workflow's functions")
    add("--extra-files", help="comma-separated files")
    add("--export-path", default=os.getcwd(), help="an existing folder (default: the current one)")
    add("-f", "--force", action="store_true", help="replace existing output")
    return parser


def workflow_manifest_json(args: Any) -> str:
    """`args` is any object with the flags as attributes. The optional ones may be missing."""
    workflow = {"workflowName": args.workflow_name, "specFile": os.path.basename(args.spec_file)}
    if getattr(args, "handler", None):
        workflow["handler"] = os.path.basename(args.handler)
    manifest = {
        "createdOn": time.strftime("%d/%m/%Y %H:%M:%S"),
        "workflow": workflow,
        "archiverVersion": WORKFLOW_ARCHIVER_VERSION,
    }
    return json.dumps(manifest, indent=2)


def build_workflow(args: Any, manifest: str) -> Path:
    """Write the archive, with `manifest` as it is, and return its path."""
    check_name("Workflow", args.workflow_name)
    folder = Path(getattr(args, "export_path", None) or os.getcwd())
    if not folder.exists():
        raise ModelArchiverError(f"Given export-path {folder} is not a directory. Create it first.")
    output = folder / f"{args.workflow_name}.war"
    check_output(output, force=getattr(args, "force", False))
    extras = (getattr(args, "extra_files", None) or "").split(",")
    files = list_files(args.spec_file, getattr(args, "handler", None), *map(str.strip, extras))
    package = Package(args.workflow_name, files, manifest.encode(), WORKFLOW_MANIFEST_PATH)
    write_whole(FORMATS["default"], package, output)
    return output
