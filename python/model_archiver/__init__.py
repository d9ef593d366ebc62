"""The import names of `torch-model-archiver`. See `flambeau.commands.archiver`."""

from model_archiver import version
from model_archiver.model_archiver import ModelArchiver
from model_archiver.model_archiver_config import ModelArchiverConfig

__all__ = ["ModelArchiver", "ModelArchiverConfig"]
__version__ = version.__version__
