"""Registering, listing and unregistering workflows. tests/oracle sends TorchServe the same."""

import json

import pytest

from support import handlers, wait_until
from support.snapshots import restart, snapshots
from support.web import serve_folder
from support.workflows import workflow_manifest, write_workflow

MANIFEST = "WAR-INF/MANIFEST.json"
JSON = {"Content-Type": "application/json"}
ECHO = {"url": "echo.mar"}
FUNCTIONS = "def f(data, context): return data and [data[0]['body']]"


def manifest(**changes):
    return {"files": {MANIFEST: json.dumps(workflow_manifest("bad", **changes))}}


def manifest_without(key):
    return {"files": {MANIFEST: json.dumps(workflow_manifest("bad") | {key: None})}}


def bad_graph(message):
    return 400, "InvalidDAGException", message


def bad_archive(message):
    return 500, "InvalidWorkflowException", message


def bad_nodes(*failures):
    message = f"Workflow bad has failed to register. Failures: [{', '.join(failures)}]"
    return 500, "WorkflowException", message


def not_found(message):
    return 404, "WorkflowNotFoundException", message


# The arguments of `write_workflow`, and the error that TorchServe gives too.
SHARED_REFUSALS = {
    "self loop": ({"dag": {"f": ["f"]}}, bad_graph("Self loop exception")),
    "repeated edge": ({"dag": {"f": ["g", "g"]}}, bad_graph("loop exception")),
    "two starts": (
        {"dag": {"f": ["h"], "g": ["h"]}},
        bad_graph("DAG should have only one start node"),
    ),
    "cycle": ({"dag": {"f": ["g"], "g": ["h"], "h": ["g"]}}, bad_graph("Not a valid DAG")),
    "only a cycle": (
        {"dag": {"f": ["g"], "g": ["f"]}},
        bad_graph("DAG should have only one start node"),
    ),
    "yaml": ({"files": {"spec.yaml": "dag: [}"}}, bad_archive("Failed to parse yaml.")),
    "json": ({"files": {MANIFEST: "{{"}}, bad_archive("Failed to parse signature.json.")),
    "no entry": (
        manifest_without("workflow"),
        bad_archive("Missing Workflow entry in manifest file."),
    ),
    "no name": (manifest(workflowName=None), bad_archive("Workflow name is not defined.")),
    "no version": (
        manifest_without("archiverVersion"),
        bad_archive("Workflow archive version is not defined."),
    ),
    "no date": (
        manifest_without("createdOn"),
        bad_archive("Workflow archive createdOn is not defined."),
    ),
    "missing model": (
        {"dag": {"f": ["m"]}, "models": {"m": {"url": "absent.mar"}}},
        bad_nodes(
            "Workflow Node bad__m failed to register. Details: Model not found at: absent.mar"
        ),
    ),
    "missing function": (
        {"dag": {"f": ["g"]}},
        bad_nodes("Failed to start workers for model bad__g version: 1.0"),
    ),
}
SHARED_BAD_CALLS = {
    "POST /workflows": (400, "BadRequestException", "Parameter url is required."),
    "POST /workflows?url=no.war": not_found("Workflow not found in workflow store: no.war"),
    "POST /workflows?url=folder": not_found("Workflow not found at: folder"),
    "POST /workflows?url=": not_found("Workflow not found at: "),
    "GET /workflows/no": not_found("Workflow not found: no"),
    "DELETE /workflows/no": not_found("Workflow not found: no"),
    "PUT /workflows/no": (
        405,
        "MethodNotAllowedException",
        "Requested method is not allowed, please refer to API document.",
    ),
}
LAYERS = [[f"n{layer}-{i}" for i in range(33)] for layer in range(2)]
# What the message of a 400 must hold.
OWN_REFUSALS = {
    "dag must be a mapping": {"dag": {}},
    "dag.f must be a list": {"dag": {"f": "g"}},
    "models must be a mapping": {"files": {"spec.yaml": "{models: [], dag: {f: []}}"}},
    "models.timeout-ms must be a whole number": {"models": {"timeout-ms": "5 s"}},
    "models.batch_size is neither": {"models": {"batch_size": 4}},
    "models.f.url must name": {"models": {"f": {"batch-size": 4}}},
    "models.f.retry-attempts must": {"models": {"f": ECHO | {"retry-attempts": 101}}},
    "limit of 128 nodes": {"dag": {"f": [f"n{i}" for i in range(128)]}},
    "limit of 1024 edges": {"dag": {"f": LAYERS[0], **dict.fromkeys(LAYERS[0], LAYERS[1])}},
    "up to 255 bytes": {"dag": {"f": ["n" * 256]}},
    "specFile points outside": manifest(specFile="../spec.yaml"),
    "handler points outside": manifest(handler="/functions.py"),
    "has no other.yaml": manifest(specFile="other.yaml"),
    "no handler file": manifest(handler=None),
    "with no slash": manifest(workflowName="a/b"),
}


def stock(site):
    site.add_model("echo", handlers.ECHO)
    (site.store / "folder").mkdir()
    write(site.store / "pair.war", {"f": ["m"]}, models={"m": ECHO})


def write(path, dag=None, **options):
    return write_workflow(path, {"f": []} if dag is None else dag, functions=FUNCTIONS, **options)


def workflow_names(server, query=""):
    listed = server.management.get(f"/workflows{query}").ok()
    return [item["workflowName"] for item in listed["workflows"]], listed.get("nextPageToken")


def assert_nothing_left(site, server):
    assert workflow_names(server) == ([], None)
    assert server.model_names() == []
    assert server.process.descendants() == []
    assert not list(site.temp.glob(".flambeau-scratch-*"))


@pytest.fixture(scope="module")
def server(module_site):
    stock(module_site)
    return module_site.torchserve(properties={"disable_system_metrics": "true"})


@pytest.fixture(autouse=True)
def leaves_nothing(module_site, server):
    yield
    assert_nothing_left(module_site, server)


@pytest.mark.parametrize("case", SHARED_REFUSALS)
def test_a_bad_archive_gets_the_error_of_torchserve(module_site, server, case):
    options, expected = SHARED_REFUSALS[case]
    write(module_site.store / "bad.war", **options)
    assert server.management.post("/workflows?url=bad.war").error() == expected


@pytest.mark.parametrize("call", SHARED_BAD_CALLS)
def test_a_bad_call_gets_the_error_of_torchserve(server, call):
    assert server.management.request(*call.split()).error() == SHARED_BAD_CALLS[call]


@pytest.mark.parametrize("words", OWN_REFUSALS)
def test_a_malformed_archive_is_told_what_is_wrong(module_site, server, words):
    write(module_site.store / "bad.war", **OWN_REFUSALS[words])
    status, _, message = server.management.post("/workflows?url=bad.war").error()
    assert status == 400 and words in message


def test_a_file_that_is_no_archive(module_site, server):
    (module_site.store / "bad.war").write_text("words")
    reply = server.management.post("/workflows?url=bad.war")
    assert reply.error() == bad_archive("Failed to unpack workflow archive bad.war")


def test_a_workflow_that_is_taken_for_a_model(server):
    assert "POST /workflows" in server.management.post("/models?url=pair.war").json()["detail"]


def test_defaults_reach_every_model_and_are_described(module_site, server):
    spec = (
        "\ufeffmodels:\r\n  a: {url: echo.mar, batch-sise: 9}\r\n  batch-size: 4\r\n"
        "  unused: {url: absent.mar}\r\n"
        "  b: {url: echo.mar, max-workers: 2, max-batch-delay: 7}\r\n"
        "dag:\r\n  f: [a, null, b]\r\n"
    )
    write(module_site.store / "w.war", files={"spec.yaml": spec})
    body = json.dumps({"url": "w.war", "workflow_name": "é", "response_timeout": 9}).encode()
    registered = server.management.post("/workflows", body, JSON).ok()
    assert registered == {"status": "Workflow é has been registered and scaled successfully."}
    assert server.management.get("/workflows/%C3%A9").ok() == [
        {
            "workflowName": "é",
            "workflowUrl": "w.war",
            "minWorkers": 1,
            "maxWorkers": 1,
            "batchSize": 4,
            "maxBatchDelay": 50,
            "workflowDag": "{f=[a, null, b]}",
        }
    ]
    assert server.model_names() == ["é__a", "é__b"]
    fields = ("minWorkers", "batchSize", "maxBatchDelay", "responseTimeout", "startupTimeout")
    nodes = {node: server.describe(f"%C3%A9__{node}") for node in "fab"}
    assert {node: [shown[field] for field in fields] for node, shown in nodes.items()} == {
        "f": [1, 1, 0, 9, 120],
        "a": [1, 4, 0, 9, 120],
        "b": [2, 4, 7, 9, 120],
    }
    server.wait_for_output("models.a.batch-sise is ignored; did you mean batch-size?")
    assert server.management.delete("/workflows/%C3%A9").ok() == {
        "status": 'Workflow "é" unregistered'
    }


def test_one_of_several_registrations_wins_and_the_list_is_paged(server):
    calls = [f"/workflows?url=pair.war&workflow_name={name}" for name in "bbba"]
    replies = [reply.result() for reply in [server.management.begin("POST", c) for c in calls]]
    conflict = (409, "ConflictStatusException", "Workflow b is already registered.")
    assert [reply.error() for reply in replies if reply.status != 200] == [conflict] * 2
    assert workflow_names(server, "?limit=1") == (["a"], "1")
    assert workflow_names(server, "?next_page_token=1") == (["b"], None)
    for name in "ab":
        assert server.inference.post(f"/wfpredict/{name}", b"x").body == b"x"
        server.management.delete(f"/workflows/{name}").ok()


def test_a_model_that_has_a_nodes_name_survives_the_failure(server):
    server.management.post("/models?url=echo.mar&model_name=pair__m&initial_workers=0").ok()
    _, _, message = server.management.post("/workflows?url=pair.war").error()
    assert "Model version 1.0 is already registered for model pair__m" in message
    server.management.delete("/models/pair__m").ok()


def test_a_node_can_be_replaced_through_the_model_api(server):
    server.management.post("/workflows?url=pair.war").ok()
    server.management.delete("/models/pair__m").ok()
    refused = server.inference.post("/wfpredict/pair", b"x")
    assert refused.error() == (500, "InternalServerException", "pair__m")
    server.management.post("/models?url=echo.mar&model_name=pair__m").ok()
    assert server.inference.post("/wfpredict/pair", b"x").body == b"x"
    server.management.delete("/workflows/pair").ok()
    server.management.delete("/models/pair__m").ok()


def test_downloads_last_as_long_as_their_workflow(site):
    web, store = site.folder / "web", site.folder / "workflows"
    store.mkdir()
    with serve_folder(web) as url:
        properties = {"workflow_store": store, "allowed_urls": f"{url}/[a-z]+[.][mw]ar"}
        server = site.torchserve(properties=properties)
        write(web / "far.war", {"f": ["m"]}, models={"m": {"url": f"{url}/echo.mar"}})

        def register(target=f"{url}/far.war"):
            return server.management.post(f"/workflows?url={target}")

        def files():
            return [path.name for folder in (store, site.store) for path in folder.iterdir()]

        assert register(f"{url}/1.war").error() == not_found(
            f"Given URL {url}/1.war does not match any allowed URL(s)"
        )
        assert register("../web/far.war").error() == not_found(
            "Relative path is not allowed in url: ../web/far.war"
        )
        assert register(f"{url}/no.war").error()[:2] == (400, "DownloadArchiveException")
        assert register().error()[:2] == (500, "WorkflowException")
        assert files() == []

        site.add_model("echo", handlers.ECHO).rename(web / "echo.mar")
        register().ok()
        assert files() == ["far.war", "echo.mar"]
        assert register().error() == (500, "FileAlreadyExistsException", "far.war")
        server.management.delete("/workflows/far").ok()
        assert files() == []

        register().ok()
        server.stop()
        assert files() == []


def test_registering_and_unregistering_need_the_model_api(site):
    stock(site)
    server = site.torchserve(properties={"enable_model_api": None})
    assert server.management.post("/workflows?url=pair.war").status == 405
    assert server.management.delete("/workflows/pair").status == 405
    assert workflow_names(server) == ([], None)


def test_nodes_stay_out_of_snapshots(site):
    stock(site)
    site.write_config()
    server = restart(site)
    server.management.post("/workflows?url=pair.war").ok()
    server.management.post("/models?url=echo.mar&initial_workers=0").ok()
    server.stop()
    assert not any("pair__" in path.read_text() for path in snapshots(site))
    assert restart(site).model_names() == ["echo"]


def test_stopping_ends_a_registration_that_waits_for_a_node(site):
    stuck = "import threading; threading.Event().wait()"
    write_workflow(site.store / "stuck.war", {"f": []}, functions=stuck)
    server = site.torchserve()
    registration = server.management.begin("POST", "/workflows?url=stuck.war")
    wait_until(lambda: server.management.get("/models/stuck__f").status == 200, "the node")
    assert server.inference.post("/wfpredict/stuck").status == 404
    server.stop()
    assert registration.result().status == 503
    assert not list(site.temp.glob(".flambeau-scratch-*"))
