"""The archiver's entry points. `config` is any object with `ModelArchiverConfig`'s fields."""

from flambeau.commands.archiver.build import build_archive
from flambeau.commands.archiver.cli import run
from flambeau.commands.archiver.config import ModelArchiverConfig
from model_archiver.arg_parser import ArgParser

__all__ = ["ArgParser", "ModelArchiverConfig", "generate_model_archive", "package_model"]


def generate_model_archive(config: object = None) -> None:
    """Build an archive. Without `config` this is the command, which exits instead of raising."""
    if config is None:
        run(ModelArchiverConfig.from_args(ArgParser.export_model_args_parser()))
    else:
        build_archive(ModelArchiverConfig.from_args(config))


def package_model(config: object, manifest: str) -> None:
    """Build an archive whose manifest is this JSON text."""
    build_archive(ModelArchiverConfig.from_args(config), manifest)
