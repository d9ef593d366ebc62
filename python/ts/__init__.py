"""TorchServe's import names for handlers. The code behind them is in `flambeau`."""

from flambeau import TORCHSERVE_VERSION

__version__ = TORCHSERVE_VERSION
