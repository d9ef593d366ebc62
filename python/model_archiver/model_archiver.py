"""Build an archive from Python."""

from flambeau.commands.archiver.config import ModelArchiverConfig
from model_archiver.model_packaging import generate_model_archive

__all__ = ["ModelArchiver", "ModelArchiverConfig", "generate_model_archive"]


class ModelArchiver:
    @staticmethod
    def generate_model_archive(config: object) -> None:
        """`config` is a `ModelArchiverConfig`, or any object with its fields."""
        generate_model_archive(config)
