"""With a metrics file that omits `PredictionTime`, both servers have it only by auto-detection."""

import re

import pytest

from support import Site, wait_until
from support.prometheus import Page

METRICS_FILE = """
ts_metrics:
  counter:
    - {name: Requests2XX, unit: Count, dimensions: [Level, Hostname]}
model_metrics:
  counter:
    - {name: Calls, unit: count, dimensions: [ModelName, Level]}
"""
HANDLER = """
def handle(data, context):
    if data:
        context.metrics.add_counter("Calls", 1)
        return ["ok"]
"""


def observe(original, auto_detect):
    """The metric's help and type lines, and the names of its labels."""
    with Site(original=original) as site:
        site.add_model("counts", HANDLER)
        (site.folder / "metrics.yaml").write_text(METRICS_FILE)
        properties = {
            "metrics_config": str(site.folder / "metrics.yaml"),
            "metrics_mode": "prometheus",
            "model_metrics_auto_detect": auto_detect,
        }
        server = site.torchserve("--models", "all", properties=properties)
        for _ in range(2):
            assert server.predict("counts", b"x").text == "ok"
        # A worker's metrics keep their order, so by now the first call's time has been counted.
        wait_until(lambda: Page(server).values("Calls_total") == [2], "the second count")
        page = Page(server)
        comments = re.findall(r"^# \w+ PredictionTime .*", page.text, re.M)
        return comments, page.label_names().get("PredictionTime")


@pytest.mark.parametrize(
    ("auto_detect", "labels"), [("true", ["ModelName", "Level", "Hostname"]), ("false", None)]
)
def test_prediction_time(auto_detect, labels):
    theirs = observe(True, auto_detect)
    assert theirs[1] == labels
    assert observe(False, auto_detect) == theirs
