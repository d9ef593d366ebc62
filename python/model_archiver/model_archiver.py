"""Build an archive from Python."""

from flambeau.commands.archiver.build import build_archive
from flambeau.commands.archiver.config import ModelArchiverConfig


class ModelArchiver:
    @staticmethod
    def generate_model_archive(config: object) -> None:
        """`config` is a `ModelArchiverConfig`, or any object with its fields."""
        build_archive(ModelArchiverConfig.from_args(config))
