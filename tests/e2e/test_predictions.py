"""What a handler is given for a request, and how its result or failure reaches the client.

The statuses and messages for ordinary bodies and routes are in the parity cases.
"""

import json
import random

import pytest

from support import handlers, multipart, wait_until

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
BOUNDARY = {"Content-Type": "multipart/form-data; boundary=B"}


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("mirror", handlers.MIRROR)
    module_site.add_model("scripted", handlers.SCRIPTED)
    return module_site.torchserve("--models", "all", properties={"max_response_size": 2_000_000})


def parameters(server, body, headers=None):
    return server.predict("mirror", body, headers).ok()["parameters"]


def as_bytes(value):
    return {"bytes": value.decode("latin-1")}


def run(server, **script):
    return server.predict("scripted", json.dumps(script).encode())


@pytest.mark.parametrize(
    "target", ["/predictions/mirror", "/predictions/mirror/1.0", "/v2/models/mirror/infer"]
)
def test_every_path_in_a_models_description_works(server, target):
    paths = server.inference.request("OPTIONS", target).ok()["paths"]
    assert "/predictions/mirror" in paths
    for path in paths:
        server.inference.post(path.format(model_name="mirror")).ok()


def test_a_raw_body_is_the_parameter_body(server):
    every_byte = bytes(range(256))
    assert parameters(server, every_byte) == {"body": as_bytes(every_byte)}


def test_a_form_is_decoded_into_parameters(server):
    assert parameters(server, b"a=1+2&caf%C3%A9=%26%00", FORM) == {
        "a": as_bytes(b"1 2"),
        "café": as_bytes(b"&\0"),
    }


def test_each_part_of_a_multipart_body_is_decoded_by_its_own_type(server):
    image = random.Random(1).randbytes(200_000)
    form = multipart(
        ("data", image, "image/jpeg"), ("options", b'{"k": 5}', "application/json"), ("note", b"hi")
    )
    assert parameters(server, *form) == {
        "data": as_bytes(image),
        "options": {"k": 5},
        "note": as_bytes(b"hi"),
    }


@pytest.mark.parametrize("value", [b"", b"\r\n", b"--B", b"a\r\n--", b"\r\n--A\r\n", b"\r\n\r\n-"])
def test_a_part_may_look_like_a_delimiter(server, value):
    head = b'--B\r\nContent-Disposition: form-data; name="a"; filename="f"\r\n\r\n'
    assert parameters(server, head + b"." + value + b"\r\n--B--\r\n", BOUNDARY) == {
        "a": as_bytes(b"." + value)
    }


def test_a_multipart_body_may_have_a_preamble_and_headers_in_any_case(server):
    body = b'ignored\r\n--B\r\ncontent-disposition: form-data; filename="n;a"; name=a\r\n\r\n1'
    assert parameters(server, body + b"\r\n--B--\r\nignored", BOUNDARY) == {"a": as_bytes(b"1")}


def test_a_malformed_form_is_refused_with_its_fault(server):
    reply = server.predict("mirror", b"--B\r\nA: 1\r\n\r\n1\r\n--B--\r\n", BOUNDARY)
    assert reply.error()[:2] == (400, "BadRequestException")
    assert "name" in reply.text


def test_the_last_of_two_equal_headers_wins(server):
    with server.connect() as connection:
        connection.send(b"GET /predictions/mirror HTTP/1.1\r\nHost: a\r\nX-A: 1\r\nX-A: 2\r\n\r\n")
        assert connection.read_reply().ok()["headers"]["X-A"] == "2"


def test_a_header_that_is_not_utf_8_does_not_fail_the_request(server):
    assert (
        server.predict("mirror", b"", {"X-Name": "caf\xe9"}).ok()["headers"]["X-Name"][:3] == "caf"
    )


@pytest.mark.parametrize(
    ("script", "content_type"),
    [
        ({"result": {"a": 1}}, "application/json"),
        ({"result": "words"}, "text/plain; charset=utf-8"),
        ({"size": 3}, None),
        ({"result": {"a": 1}, "content_type": "application/geo+json"}, "application/geo+json"),
        ({"result": "<p>", "headers": {"Content-Type": "text/html"}}, "text/html"),
    ],
)
def test_the_content_type_follows_the_result_unless_the_handler_sets_it(
    server, script, content_type
):
    assert run(server, **script).headers.get_all("content-type", [None]) == [content_type]


def test_the_handler_sets_status_reason_and_headers(server):
    reply = run(server, status=418, reason="Short And Stout", headers={"X-A": "1"}, result="tea")
    assert (reply.status, reply.reason, reply.text) == (418, "Short And Stout", "tea")
    assert reply.headers["x-a"] == "1"


def test_the_handler_cannot_replace_the_servers_headers(server):
    forged = {"Content-Length": "1", "x-request-id": "forged", "Pragma": "forged"}
    reply = run(server, headers=forged, result="whole")
    assert reply.text == "whole"
    assert reply.headers.get_all("content-length") == ["5"]
    assert "forged" not in reply.headers.values()


@pytest.mark.parametrize("status", [204, 304])
def test_a_status_that_has_no_body_does_not_spoil_the_next_reply(server, status):
    with server.connect() as connection:
        script = json.dumps({"status": status, "result": "dropped"}).encode()
        assert connection.request("POST", "/predictions/scripted", script).status == status
        assert connection.request("POST", "/predictions/scripted", b"{}").text == "ok"


def test_a_handler_that_raises_gives_a_clear_error_and_keeps_its_worker(server):
    workers = server.wait_for_workers("scripted", 1)
    reply = run(server, fail="raise")
    assert reply.error() == (503, "InternalServerException", "Prediction failed")
    assert "ZeroDivisionError" in reply.json()["detail"]
    assert "private words" not in reply.text
    wait_until(
        lambda: "ZeroDivisionError: private words" in server.log("model_log.log"), "the traceback"
    )

    assert run(server).text == "ok"
    assert server.wait_for_workers("scripted", 1) == workers


def test_too_large_a_result_fails_and_keeps_its_worker(server):
    workers = server.wait_for_workers("scripted", 1)
    assert len(run(server, size=2_000_000).body) == 2_000_000
    reply = run(server, size=2_000_001)
    assert reply.status == 500
    assert "max_response_size" in reply.text
    assert server.wait_for_workers("scripted", 1) == workers


def test_a_missing_model_gives_a_clear_error(server):
    assert server.predict("absent").error() == (
        404,
        "ModelNotFoundException",
        "Model not found: absent",
    )
