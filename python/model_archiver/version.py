"""The release whose interface this package has."""

from flambeau import TORCHSERVE_VERSION

__version__ = TORCHSERVE_VERSION
