"""The commands of `flambeau` that are written in Python. The C program hands over to `main`."""

from __future__ import annotations

import sys


def main() -> None:
    """`sys.argv` holds the C program's path, the command's name, and then its arguments."""
    program, command, *arguments = sys.argv[1:]
    sys.argv = [f"flambeau {command}", *arguments]
    if command == "archive":
        from flambeau.commands.archiver.cli import main as archive

        archive()
    elif command == "sagemaker":
        from flambeau.commands import sagemaker

        sys.exit(sagemaker.main(program, arguments))
    elif command == "status":
        from flambeau.commands.status import cli

        sys.exit(cli.main(arguments))
    else:
        from flambeau.commands.check.cli import check

        sys.exit(check(program, arguments))
