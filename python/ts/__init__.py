"""TorchServe's import names for handlers. The code behind them is in `flambeau`."""

from ts import version

__version__ = version.__version__
