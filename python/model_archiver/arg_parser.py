"""Read the archiver's command line."""

from flambeau.commands.archiver.cli import parse_arguments
from flambeau.commands.archiver.config import ModelArchiverConfig, RuntimeType

__all__ = ["ArgParser", "ModelArchiverConfig", "RuntimeType"]


class ArgParser:
    @staticmethod
    def export_model_args_parser() -> ModelArchiverConfig:
        return parse_arguments()
