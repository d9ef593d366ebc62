"""Make a manifest, for exporters that pass it to `package_model`."""

from flambeau.commands.archiver.config import ModelArchiverConfig, ModelArchiverError, RuntimeType
from flambeau.commands.archiver.manifest import manifest_json
from flambeau.files.model_files import MANIFEST_PATH

__all__ = [
    "MANIFEST_FILE_NAME",
    "MAR_INF",
    "ModelArchiverConfig",
    "ModelArchiverError",
    "ModelExportUtils",
    "RuntimeType",
]

MAR_INF, MANIFEST_FILE_NAME = MANIFEST_PATH.split("/")


class ModelExportUtils:
    @staticmethod
    def generate_manifest_json(config: object) -> str:
        return manifest_json(ModelArchiverConfig.from_args(config))
