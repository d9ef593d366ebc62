"""The `torchserve` command, for callers in Python and for `python -m`."""

from flambeau.commands.launcher import load_properties
from flambeau.commands.launcher import run_command as start
from ts.version import __version__

__all__ = ["__version__", "load_properties", "start"]

if __name__ == "__main__":
    start()
