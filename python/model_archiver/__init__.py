"""The import names of `torch-model-archiver`. See `flambeau.commands.archiver`."""

from flambeau import TORCHSERVE_VERSION
from model_archiver.model_archiver import ModelArchiver
from model_archiver.model_archiver_config import ModelArchiverConfig

__all__ = ["ModelArchiver", "ModelArchiverConfig"]
__version__ = TORCHSERVE_VERSION
