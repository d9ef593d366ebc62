"""Make a manifest, for exporters that pass it to `package_model`."""

from flambeau.commands.archiver.config import ModelArchiverConfig
from flambeau.commands.archiver.manifest import manifest_json


class ModelExportUtils:
    @staticmethod
    def generate_manifest_json(config: object) -> str:
        return manifest_json(ModelArchiverConfig.from_args(config))
