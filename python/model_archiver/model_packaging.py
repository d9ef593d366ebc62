"""The archiver's entry points. `config` is any object with `ModelArchiverConfig`'s fields."""

from flambeau.commands.archiver.build import build_archive
from flambeau.commands.archiver.config import ModelArchiverConfig, ModelArchiverError
from model_archiver.arg_parser import ArgParser
from model_archiver.model_packaging_utils import ModelExportUtils

__all__ = [
    "ArgParser",
    "ModelArchiverConfig",
    "ModelArchiverError",
    "ModelExportUtils",
    "generate_model_archive",
    "package_model",
]


def generate_model_archive(config: object = None) -> None:
    """Build an archive. Without `config`, the flags in `sys.argv` say what to build."""
    if config is None:
        config = ArgParser.export_model_args_parser()
    build_archive(ModelArchiverConfig.from_args(config))


def package_model(config: object, manifest: str) -> None:
    """Build an archive whose manifest is this JSON text."""
    build_archive(ModelArchiverConfig.from_args(config), manifest)
