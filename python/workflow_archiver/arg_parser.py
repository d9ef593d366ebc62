"""The workflow archiver's command line."""

import argparse

from flambeau.commands.archiver.workflow import argument_parser


class ArgParser:
    @staticmethod
    def workflow_archiver_args_parser() -> argparse.ArgumentParser:
        return argument_parser()
