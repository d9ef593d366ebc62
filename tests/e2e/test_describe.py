"""`customized=true`: the handler's own part of a model's description."""

import pytest

DESCRIBES = """
import threading

def handle(data, context):
    if data is None:
        return None
    assert (data, context.get_request_header(0, "describe")) == ([{}], "True")
    answer = context.get_request_header(0, "x-answer")
    if answer == "hang":
        threading.Event().wait()
    context.set_response_header(0, "x-from", "handler")
    return [answer]
"""


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("model", DESCRIBES)
    return module_site.torchserve("--models", "all")


def describe(server, answer, path="model"):
    return server.management.get(f"/models/{path}?customized=true", {"x-answer": answer})


@pytest.mark.parametrize(
    ("answer", "expected"),
    [('{"classes": [1, 2]}', {"classes": [1, 2]}), ("[1]", {}), ("words", {}), ("", "absent")],
)
def test_the_handlers_answer_is_embedded_if_it_is_an_object(server, answer, expected):
    reply = describe(server, answer)
    (description,) = reply.ok()
    assert description.get("customizedMetadata", "absent") == expected
    assert (reply.headers["x-from"], reply.headers["content-type"]) == (
        "handler",
        "application/json",
    )


def test_describing_all_versions_asks_no_handler(server):
    assert "customizedMetadata" not in describe(server, "{}", "model/all").ok()[0]


def test_a_silent_handler_meets_the_response_timeout(server):
    server.management.post("/models?url=model.mar&model_name=silent&response_timeout=1").ok()
    reply = describe(server, "hang", "silent")
    assert reply.status == 500
    assert "responseTimeout" in reply.json()["detail"]
