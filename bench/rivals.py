"""How mosec and LitServe are started, each with its program in apps/."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from bench.cases import Case, Setup
from bench.clients import Endpoint
from bench.inputs import APPS
from bench.programs import environment, new_place
from support.ports import HOST, is_listening
from support.site import ORACLE_BIN_DIR


@contextmanager
def start_app(name: str, case: Case, setup: Setup) -> Iterator[Endpoint]:
    with new_place() as place:
        ready, port = place.folder / "ready", place.ports.inference
        ready.mkdir()
        process = place.start(
            name,
            [ORACLE_BIN_DIR / "python", APPS / f"{name}_app.py"],
            environment(case, setup, host=HOST, port=port, ready=str(ready)),
            lambda: len(os.listdir(ready)) >= setup.workers and is_listening(port),
        )
        yield Endpoint(f"http://{HOST}:{port}/predict", process)
