"""A model's own settings: its YAML, the `models` setting and the API, and which of them wins."""

import json

import pytest

from support import handlers, wait_until

REPORTS_CONFIG = """
def handle(data, context):
    return data and [context.model_yaml_config]
"""

YAML = "# Réglages\nbatchSize: 4\nminWorkers: 1\n\nhandler:\n  greeting: héllo\n  sizes: [1, 2]\n"
MODELS = {"batchSize": 3, "maxBatchDelay": 30, "responseTimeout": 300, "minWorkers": 2}
FIELDS = ("batchSize", "maxBatchDelay", "responseTimeout", "minWorkers")


@pytest.fixture(scope="module")
def server(module_site):
    models = json.dumps({name: {"1.0": MODELS} for name in ("start", "a", "b", "c", "d")})
    module_site.add_model("plain", handlers.ECHO)
    config = {"batchSize": 2, "maxBatchDelay": 20, "responseTimeout": 200, "minWorkers": 1}
    module_site.add_model("tuned", handlers.ECHO, config=config)
    properties = {"models": models, "default_response_timeout": 500, "default_workers_per_model": 0}
    return module_site.torchserve("--models", "start=plain.mar", properties=properties)


API = "&batch_size=9&max_batch_delay=90&response_timeout=900&initial_workers=0"


@pytest.mark.parametrize(
    ("name", "query", "expected"),
    [
        ("start", None, (3, 30, 300, 2)),
        ("a", f"url=tuned.mar{API}", (9, 90, 200, 1)),
        ("b", "url=tuned.mar", (2, 20, 200, 1)),
        ("c", f"url=plain.mar{API}", (9, 90, 300, 0)),
        ("d", "url=plain.mar", (3, 30, 300, 0)),
        ("unlisted-a", f"url=plain.mar{API}", (9, 90, 900, 0)),
        ("unlisted-b", "url=plain.mar", (1, 100, 500, 0)),
    ],
)
def test_precedence(server, name, query, expected):
    if query:
        server.management.post(f"/models?model_name={name}&{query}").ok()
    assert tuple(server.describe(name)[field] for field in FIELDS) == expected


SAVED = {
    "clean": YAML.encode(),
    "bom": YAML.encode("utf-8-sig"),
    "crlf": YAML.replace("\n", "\r\n").encode(),
    "blanks": YAML.replace("\n", "  \n").encode(),
    "tabs": YAML.replace("\n", " \t\n").encode(),
    "utf-16": YAML.encode("utf-16"),
    "latin-1": YAML.encode("latin-1"),
}


@pytest.mark.parametrize("name", SAVED)
def test_an_editors_marks_change_nothing_for_server_or_handler(module_site, server, name):
    module_site.add_model(name, REPORTS_CONFIG, config={}, files={"model-config.yaml": SAVED[name]})
    server.management.post(f"/models?url={name}.mar").ok()
    assert server.describe(name)["batchSize"] == 4
    handler = {"greeting": "héllo", "sizes": [1, 2]}
    assert server.predict(name).ok() == {"batchSize": 4, "minWorkers": 1, "handler": handler}


def test_typos_and_wrong_types_get_a_warning_and_the_handlers_keys_none(module_site, server):
    config = {"batchsize": 8, "responseTimeout": "9 s", "tokenizer": "x", "jobQueueSize": 1.5}
    module_site.add_model("typos", handlers.ECHO, config=config)
    server.management.post("/models?url=typos.mar").ok()
    assert tuple(server.describe("typos")[field] for field in FIELDS) == (1, 100, 500, 0)
    wait_until(lambda: "Registered model typos" in server.output(), "the log")
    batch, queue, timeout = (x for x in server.output().splitlines() if "Model typos 1.0:" in x)
    assert batch.endswith("did you mean batchSize?")
    assert "jobQueueSize" in queue
    assert "responseTimeout" in timeout and "whole number" in timeout


def test_quoted_values_are_honoured(module_site, server):
    config = {"batchSize": "8", "maxBatchDelay": 5.0, "responseTimeout": " 9", "minWorkers": "1"}
    config |= {"continuousBatching": "True", "useJobTicket": "false"}
    module_site.add_model("quoted", handlers.ECHO, config=config)
    server.management.post("/models?url=quoted.mar").ok()
    description = server.describe("quoted")
    assert tuple(description[field] for field in FIELDS) == (8, 5, 9, 1)
    assert (description["continuousBatching"], description["useJobTicket"]) == (True, False)


def test_default_version_under_flambeau_serve(site):
    configs = {"1": {}, "2": {}, "3": {}, "4": {"defaultVersion": "true"}}
    paths = [
        site.add_model(f"m{version}", handlers.ECHO, name="m", version=version, config=config)
        for version, config in configs.items()
    ]
    models = json.dumps({"m": {"2": {"defaultVersion": True}, "3": {"defaultVersion": False}}})
    flags = ("--models", models, "--model-store", site.store, "--enable-model-api")
    server = site.serve(*paths[:3], *flags, "--disable-token-auth")
    assert server.describe("m")["modelVersion"] == "2"
    server.management.post("/models?url=m4.mar").ok()
    assert server.describe("m")["modelVersion"] == "4"


def test_default_version_under_torchserve_gets_a_warning(module_site, server):
    for version in "12":
        config = {"defaultVersion": version == "2"}
        module_site.add_model(
            f"v{version}", handlers.ECHO, name="v", version=version, config=config
        )
        server.management.post(f"/models?url=v{version}.mar").ok()
    assert server.describe("v")["modelVersion"] == "1"
    server.wait_for_output("Model v 2: defaultVersion is ignored")


def test_the_models_setting_is_told_of_names_that_match_nothing(server):
    assert server.wait_for_output("names a, which is not loaded").endswith("is start")


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"sequenceBatching": True}, "sequenceMaxIdleMSec"),
        ({"asyncCommunication": True, "continuousBatching": True}, "asyncCommunication"),
    ],
)
def test_modes_that_cannot_work_are_refused_by_name(module_site, server, config, named):
    module_site.add_model("mode", handlers.ECHO, config=config)
    status, _, message = server.management.post("/models?url=mode.mar").error()
    assert (status, named in message) == (400, True)
