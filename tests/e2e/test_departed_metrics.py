"""A model's series go with it, after one last scrape."""

import json

import pytest

from support import handlers
from support.prometheus import Page

DEPARTED_MAX = 1000

# The body lists counters to add 1 to, each [name, dimensions].
COUNTS = """
import json

from ts.metrics.dimension import Dimension

def handle(data, context):
    for name, dimensions in json.loads(data[0]["body"]) if data else []:
        labels = [Dimension(*pair) for pair in dimensions.items()]
        context.metrics.add_counter(name, 1, dimensions=labels)
    return data and ["ok"]
"""


@pytest.fixture
def server(site):
    site.add_model("counts", COUNTS)
    site.add_model("echo", handlers.ECHO)
    properties = {"model_metrics_auto_detect": "true", "metrics_mode": "prometheus"}
    return site.torchserve(properties=properties)


def register(server, name, archive="counts.mar", workers=1):
    server.management.post(
        f"/models?url={archive}&model_name={name}&initial_workers={workers}"
    ).ok()


def count(server, model, counters):
    for start in range(0, len(counters), 2000):  # A frame of metrics holds at most 1 MiB.
        assert (
            server.predict(model, json.dumps(counters[start : start + 2000]).encode()).text == "ok"
        )
    # A worker's messages keep their order, so the counts are in once another call is answered.
    assert server.predict(model, b"[]").text == "ok"


def lines_naming(server, text, query=""):
    lines = server.metrics.get(f"/metrics{query}").text.splitlines()
    return [line for line in lines if text in line]


def test_series_are_shown_once_more_and_then_go(server):
    for name in ("leaves", "stays"):
        register(server, name)
        count(server, name, [["Shared", {}], [f"Only_{name}", {}]])
    server.management.delete("/models/leaves").ok()
    assert len(lines_naming(server, "leaves", "?name[]=PredictionTime")) == 1
    page = Page(server)
    assert page.value("ts_inference_requests_total", model_name="leaves") == 2
    assert page.value("Shared_total", ModelName="leaves") == page.value("Only_leaves_total") == 1
    assert lines_naming(server, "leaves") == []
    page = Page(server)
    assert page.value("Shared_total", ModelName="stays") == page.value("Only_stays_total") == 1
    assert page.values("QueueTime")


def test_a_series_stays_while_another_version_or_registration_uses_it(site, server):
    site.add_model("second", COUNTS, version="2.0")
    register(server, "model")
    count(server, "model", [["Calls", {}]])
    register(server, "model", "second.mar")
    server.management.put("/models/model/2.0/set-default").ok()
    count(server, "model", [["Calls", {}]])
    server.management.delete("/models/model/1.0").ok()
    assert [Page(server).value("Calls_total") for _ in range(2)] == [2, 2]
    server.management.delete("/models/model/2.0").ok()
    register(server, "model")
    count(server, "model", [["Calls", {}]])
    assert [Page(server).value("Calls_total") for _ in range(2)] == [3, 3]


def test_a_label_for_each_user_leaves_room_for_the_next_model(server):
    register(server, "old")
    count(server, "old", [["Calls", {"User": str(user)}] for user in range(10_000)])
    server.management.delete("/models/old").ok()
    register(server, "new")
    count(server, "new", [["Calls", {"User": "0"}]])
    lines = lines_naming(server, "{")
    departed = [line for line in lines if '"old"' in line]
    assert len(departed) == DEPARTED_MAX
    assert any(line.startswith("ts_inference_requests_total") for line in departed)
    assert any(line.startswith("Calls") and '"new"' in line for line in lines)


def test_a_departed_models_metric_names_are_free_again(server):
    register(server, "old")
    count(server, "old", [["Calls", {}], *([f"Old{number}", {}] for number in range(2000))])
    server.management.delete("/models/old").ok()
    register(server, "new")
    count(server, "new", [["Calls", {"User": "0"}], *([f"New{n}", {}] for n in range(1500))])
    page = Page(server)
    assert page.value("Calls_total", ModelName="new", User="0") == page.value("New1499_total") == 1


def test_the_page_does_not_grow_with_the_names_ever_registered(server):
    for number in range(DEPARTED_MAX + 20):
        register(server, f"name{number}", "echo.mar", workers=0)
        assert server.predict(f"name{number}").status == 503
        server.management.delete(f"/models/name{number}").ok()
    lines = lines_naming(server, '"name')
    assert len(lines) == DEPARTED_MAX
    assert '"name20"' in lines[0]  # The oldest have made way.
    assert lines_naming(server, '"name') == []
