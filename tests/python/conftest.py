"""Start workers that are gone when the test ends."""

import pytest

from .fake_core import Worker

# Each request's body is an expression, whose value is its answer.
EVALUATING_HANDLER = """
    import logging, os, subprocess, sys, threading
    from ts.metrics.dimension import Dimension
    from ts.utils.util import PredictionException

    def throw(error):
        raise error

    def handle(data, context):
        return [
            eval(bytes(row["body"]), {**globals(), "context": context, "i": i})
            for i, row in enumerate(data or [])
        ]
"""


@pytest.fixture
def spawn(tmp_path):
    """Takes the handler's source, other files, and the options of `Worker`."""
    workers = []

    def spawn(source=EVALUATING_HANDLER, files=None, **options):
        files = {"handler.py": source, **(files or {})}
        workers.append(Worker(tmp_path / str(len(workers)), files, **options))
        return workers[-1]

    yield spawn
    for worker in workers:
        worker.close()


@pytest.fixture
def evaluator(spawn):
    return spawn().loaded()
