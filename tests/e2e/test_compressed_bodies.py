"""Request bodies with a Content-Encoding."""

import gzip
import json
import random
import zlib

import pytest

from support import handlers, onnx_models, stand_in_translator
from support.client import multipart
from support.http2 import Http2
from support.oip import JSON, binary_request, binary_response, tensor
from support.workflows import write_workflow

SIZE_MAX = 1_000_000
GZIP = {"Content-Encoding": "gzip"}
OPTS_IN = {"decompressRequests": True}
TEXT = b"some words, and some more words"
PACKED = gzip.compress(TEXT)
LENGTHS = "def handle(data, context):\n    return data and [len(row['body']) for row in data]"


def deflate_bare(data):
    return zlib.compress(data)[2:-4]


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("raw", handlers.MIRROR)
    module_site.add_model("plain", handlers.MIRROR, config=OPTS_IN)
    module_site.add_model("own", handlers.MIRROR, config={"decompressRequests": False})
    module_site.add_model("echo", handlers.ECHO, config=OPTS_IN)
    module_site.add_model("tensors", handlers.TENSORS)
    module_site.add_model("rows", handlers.ROWS, config={"serviceEnvelope": "json"})
    return module_site.torchserve("--models", "all", properties={"max_request_size": SIZE_MAX})


@pytest.fixture(params=["HTTP/1.1", "HTTP/2"])
def post(request, server):
    if request.param == "HTTP/1.1":
        yield server.inference.post
        return
    with Http2(server.ports.inference) as client:
        yield lambda target, body, headers: client.request(
            "POST", target, body, {name.lower(): value for name, value in headers.items()}
        )


def seen(reply):
    """The mirror's body, and the headers that describe it."""
    answer = reply.ok()
    headers = {name.lower(): value for name, value in answer["headers"].items()}
    body = answer["parameters"]["body"]["bytes"].encode("latin-1")
    return body, headers.get("content-encoding"), int(headers["content-length"])


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", PACKED),
        ("X-Gzip", PACKED),
        ("identity, gzip", PACKED),
        ("gzip", gzip.compress(TEXT[:5]) + gzip.compress(TEXT[5:])),
        ("deflate", zlib.compress(TEXT)),
        ("deflate", deflate_bare(TEXT)),
    ],
    ids=["gzip", "x-gzip", "a list", "two members", "deflate", "bare deflate"],
)
def test_the_usual_encodings(post, encoding, body):
    reply = post("/predictions/plain", body, {"Content-Encoding": encoding})
    assert seen(reply) == (TEXT, None, len(TEXT))


@pytest.mark.parametrize("word", ["identity", "UTF-8", "ISO-8859-1", "application/json", "binary"])
def test_words_that_mean_no_compression(server, word):
    assert seen(server.predict("plain", TEXT, {"Content-Encoding": word}))[:2] == (TEXT, word)
    body, headers = multipart(("data", TEXT))
    reply = server.predict("plain", body[:-20], headers | {"Content-Encoding": word})
    assert reply.error()[2].startswith("Malformed form")


@pytest.mark.parametrize(
    ("target", "is_plain"),
    [
        ("/predictions/raw", False),
        ("/models/raw/invoke", False),
        ("/invocations?model_name=raw", False),
        ("/v1/models/raw:predict", True),
        ("/v2/models/raw/versions/1/infer", True),
        ("/v1/models/own:predict", False),
        ("/v2/models/own/infer", False),
        ("/explanations/plain/1.0/more", True),
        ("/plain/predict?a=1", True),
        ("/invocations?model_name=plain", True),
    ],
)
def test_who_gets_the_plain_bytes(server, target, is_plain):
    expected = (TEXT, None, len(TEXT)) if is_plain else (PACKED, "gzip", len(PACKED))
    assert seen(server.inference.post(target, PACKED, GZIP)) == expected


def test_an_envelope_gets_the_plain_bytes(server):
    body = json.dumps({"instances": [1, 2]}).encode()
    expected = server.predict("rows", body, JSON).ok()
    assert server.predict("rows", gzip.compress(body), JSON | GZIP).ok() == expected


@onnx_models.needs_worker
def test_a_built_in_handler_gets_the_plain_bytes(module_site, server):
    graph = "(float[N] x) => (float[N] y) { y = Neg(x) }"
    model = {"modelName": "negate", "serializedFile": "m.onnx", "handler": "flambeau.onnx"}
    manifest = json.dumps({"runtime": "python", "model": {**model, "modelVersion": "1"}})
    files = {"m.onnx": onnx_models.model(graph), "MAR-INF/MANIFEST.json": manifest}
    module_site.add_model("negate", "", files=files)
    server.management.post("/models?url=negate.mar").ok()
    body = gzip.compress(json.dumps({"inputs": [tensor([2.0], "FP32")]}).encode())
    assert server.predict("negate", body, JSON | GZIP).ok()["outputs"][0]["data"] == [-2.0]


def test_a_translation(site):
    archive, env = stand_in_translator.install(site)
    server = site.serve(archive, "--disable-token-auth", env=env)
    body = json.dumps({"source": "Hello", "src_lang": "eng_Latn", "tgt_lang": "fra_Latn"}).encode()
    reply = server.inference.post("/translate", gzip.compress(body), JSON | GZIP)
    assert reply.ok()["translation"] == ["fra_Latn: Hello"]


def test_binary_tensors(post):
    x = tensor(bytes(range(100)) * 3000, "INT8")
    body, headers = binary_request(x, parameters={"binary_data_output": True})
    reply = post("/v2/models/tensors/infer", gzip.compress(body), headers | GZIP)
    assert binary_response(reply)["outputs"] == [x]


def test_a_form(server):
    body, headers = multipart(("model_name", b"plain"), ("data", TEXT * 9))
    body, headers = gzip.compress(body), headers | GZIP
    for target in ("/predictions/plain", "/invocations"):
        parameters = server.inference.post(target, body, headers).ok()["parameters"]
        assert parameters["data"] == {"bytes": (TEXT * 9).decode()}
    status, _, message = server.predict("raw", body, headers).error()
    assert (status, "decompressRequests" in message) == (400, True)


def test_a_workflow_follows_its_first_node(module_site, server):
    write_workflow(
        module_site.store / "flow.war",
        {"first": ["last"]},
        models={"first": {"url": "echo.mar"}},
        functions=handlers.ECHO.replace("def handle", "def last"),
    )
    registration = gzip.compress(b'{"url": "flow.war"}')
    server.management.post("/workflows", registration, JSON | GZIP).ok()
    assert server.inference.post("/wfpredict/flow", PACKED, GZIP).body == TEXT


@pytest.mark.parametrize("encoding", ["br", "zstd", "gzip, gzip"])
def test_other_encodings_are_refused_unless_the_handler_reads_them(post, encoding):
    headers = {"Content-Encoding": encoding}
    reply = post("/v2/models/raw/infer", TEXT, headers)
    assert reply.error()[0] == 415
    assert "gzip or deflate" in reply.json()["error"]
    assert reply.headers["accept-encoding"] == "gzip, deflate"
    assert seen(post("/predictions/raw", TEXT, headers))[:2] == (TEXT, encoding)


@pytest.mark.parametrize(
    ("encoding", "body", "fault"),
    [
        ("gzip", TEXT, "header"),
        ("gzip", PACKED[:-3], "it ends too soon"),
        ("gzip", PACKED[:-8] + bytes(4) + PACKED[-4:], "data check"),
        ("deflate", zlib.compress(TEXT) + b"x", "more bytes follow"),
    ],
    ids=["plain", "cut", "checksum", "trailing"],
)
def test_a_damaged_body(post, encoding, body, fault):
    status, _, message = post("/predictions/echo", body, {"Content-Encoding": encoding}).error()
    assert status == 400
    assert message.startswith(f"The body is not valid {encoding}") and fault in message


def test_the_size_limit_is_of_the_plain_body(server, post):
    mixed = random.Random(0).randbytes(300_000).ljust(SIZE_MAX, b"a")
    for body in (b"", mixed, bytes(SIZE_MAX)):
        assert post("/predictions/echo", gzip.compress(body), GZIP).body == body
    for body in (gzip.compress(bytes(SIZE_MAX + 1)), gzip.compress(bytes(SIZE_MAX)) * 500):
        status, _, message = post("/predictions/echo", body, GZIP).error()
        assert (status, "max_request_size" in message) == (413, True)
    server.wait_for_empty_buffers()


def test_plain_bodies_count_against_the_buffer_limit(site):
    gate = site.gate()
    site.add_model("gated", handlers.GATED, config=gate.config | OPTS_IN)
    limits = {"max_request_size": SIZE_MAX, "max_buffered_size": 2 * SIZE_MAX}
    server = site.torchserve("--models", "all", properties=limits)
    body = gzip.compress(b"a" * 900_000)
    first = server.inference.begin("POST", "/predictions/gated", body, GZIP)
    gate.next_batch()
    second = server.inference.begin("POST", "/predictions/gated", body, GZIP)
    server.wait_for_queue("gated", 1)
    status, _, message = server.predict("gated", body, GZIP).error()
    assert (status, "max_buffered_size" in message) == (503, True)
    gate.open()
    assert [len(reply.result().body) for reply in (first, second)] == [900_000] * 2
    server.wait_for_empty_buffers()


def test_leaving_and_stopping_meanwhile(site):
    """Each burst is one write, with more bodies than the server decompresses at once."""
    site.add_model("lengths", LENGTHS, config=OPTS_IN)
    server = site.torchserve("--models", "all")
    sizes = range(3_000_000, 3_000_012)
    start = gzip.compress(bytes(sizes[0]))

    def burst(client):
        streams = {}
        for size in sizes:
            stream = client.open("POST", "/predictions/lengths", {"content-encoding": "gzip"})
            body = start + gzip.compress(bytes(size - sizes[0]))
            client.h2.send_data(stream, body, end_stream=True)
            streams[stream] = size
        return streams

    with Http2(server.ports.inference) as client:
        streams = burst(client)
        for stream in list(streams)[::2]:
            client.h2.reset_stream(stream)
            del streams[stream]
        assert {stream: client.reply(stream).ok() for stream in streams} == streams
        burst(client)
        client.round_trip()
    server.wait_for_empty_buffers()

    with Http2(server.ports.inference) as client:
        streams = burst(client)
        client.round_trip()
        server.send_signal()
        # h2 takes no frame after a GOAWAY, although the server may still answer its streams.
        client.h2.state_machine.process_input = lambda _: []
        for stream, size in streams.items():
            reply = client.reply(stream)
            assert reply.text == str(size) or "shutting down" in reply.text
    assert server.wait() == 0
