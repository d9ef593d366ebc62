"""Wait until Flambeau has moved a model onto a faster engine in every worker."""

import time

from bench.clients import run_laps
from bench.inputs import Sample
from support import Server

_PATIENCE_S = 300
_FIRST_REPORT_S = 15  # A server that has no engine installed never reports.
_PAUSE_S = 1  # The server times its engines in the background, and load would disturb that.


def wait_for_acceleration(server: Server, url: str, warm_up: list[Sample]) -> None:
    """Raise if the server declines. It may need requests to try the engines on."""
    start = time.monotonic()
    run_laps(url, warm_up, 8, 0)
    while not _is_active(description := server.describe("model")):
        waited_s = time.monotonic() - start
        if waited_s > (_PATIENCE_S if "acceleration" in description else _FIRST_REPORT_S):
            raise RuntimeError(f"acceleration is not active after {waited_s:.0f} s: {description}")
        time.sleep(_PAUSE_S)
        run_laps(url, warm_up[:1], 2 * len(description["workers"]), 0)


def _is_active(description: dict) -> bool:
    """The model's report is that of the worker that has come furthest, so each must be asked."""
    report = description.get("acceleration", {})
    states = [worker.get("acceleration") for worker in description["workers"]]
    if "declined" in (report.get("state"), *states):
        raise RuntimeError(f"acceleration was declined: {report.get('reason', 'by one worker')}")
    return set(states) == {"active"}
