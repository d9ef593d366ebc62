"""KServe requests that share a batch each get their own answer."""

import json

import pytest

from support import Site
from support.oip import JSON, tensor

# Doubles each row, and tells each request what the whole batch held.
HANDLER = """
def handle(data, context):
    if data is None:
        return None
    if context.get_request_header(0, "describe") == "True":
        return [{"described": True}]
    for i in range(len(data)):
        context.set_response_header(i, "x-batch", ",".join(sorted({*context.request_ids.values()})))
        context.set_response_header(i, "x-tag", context.get_request_header(i, "x-tag"))
    return [[2 * x for x in row["data"]] for row in data]
"""


@pytest.fixture(scope="module", params=["kserve", "kservev2"])
def served(request):
    with Site() as site:
        # The delay is so long that a batch which leaves can only have left because it was full.
        site.add_model("five", HANDLER, config={"batchSize": 5, "maxBatchDelay": 3_600_000})
        properties = {"service_envelope": request.param}
        yield request.param, site.torchserve("--models", "five.mar", properties=properties)


def rows(number, factor=1):
    return [tensor([factor * number, factor * i], name=f"x{i}") for i in range(1 + number % 3)]


def body(envelope, number):
    return {"id": f"id-{number}", "inputs" if envelope == "kservev2" else "instances": rows(number)}


def expected(envelope, number, member="predictions"):
    if envelope == "kserve":
        return {member: [row["data"] for row in rows(number, 2)]}
    head = {"id": f"id-{number}", "model_name": "five", "model_version": "1.0"}
    return {**head, "outputs": rows(number, 2)}


def send_together(server, path, bodies):
    replies = [
        server.inference.begin("POST", path, json.dumps(x).encode(), {**JSON, "x-tag": str(i)})
        for i, x in enumerate(bodies)
    ]
    return [reply.result() for reply in replies]


def path(envelope, explain=False):
    if envelope == "kserve":
        return f"/v1/models/five:{'explain' if explain else 'predict'}"
    return f"/v2/models/five/{'explain' if explain else 'infer'}"


@pytest.mark.parametrize("member", ["predictions", "explanations"])
def test_five_requests_of_one_batch_get_their_own_outputs_and_ids(served, member):
    envelope, server = served
    bodies = [body(envelope, number) for number in range(5)]
    replies = send_together(server, path(envelope, member == "explanations"), bodies)
    batch = ",".join(sorted(reply.headers["x-request-id"] for reply in replies))
    for number, reply in enumerate(replies):
        assert reply.ok() == expected(envelope, number, member)
        assert (reply.headers["x-batch"], reply.headers["x-tag"]) == (batch, str(number))


def test_a_malformed_request_fails_alone(served):
    envelope, server = served
    bodies = [body(envelope, number) for number in range(5)]
    bodies[1], bodies[3] = "text", {"instances": 1, "inputs": [tensor([1], shape=[2])]}
    replies = send_together(server, path(envelope), bodies)
    assert [reply.status for reply in replies] == [200, 400, 200, 400, 200]
    assert ('"instances"' if envelope == "kserve" else "input 'x'") in replies[3].error()[2]
    for number in (0, 2, 4):
        assert replies[number].ok() == expected(envelope, number)
        assert replies[number].headers["x-tag"] == str(number)


def test_describe_bypasses_the_envelope(served):
    (description,) = served[1].management.get("/models/five?customized=true").ok()
    assert description["customizedMetadata"] == {"described": True}


def test_check_tries_inputs_behind_the_envelope(site):
    archive = site.add_model("five", HANDLER, config={"batchSize": 5})
    for number in (1, 2):  # With no id, so that each response holds its request's own.
        (site.folder / str(number)).write_text(json.dumps({"inputs": rows(number)}))

    def check(envelope, *flags):
        config = site.write_config({"service_envelope": envelope})
        return site.run("flambeau", "check", archive, "--config", config, *flags)

    good, bad = check("kservev2", "--input", "1", "--input", "2"), check("kserve3")
    assert (good.returncode, bad.returncode) == (0, 1)
    assert "a batch of 2 gives the same answers" in good.stdout
    assert "service_envelope is 'kserve3', but must be one of" in bad.stdout


# Changes its rows, and returns one result however many there are.
SUMMING = """
def handle(data, context):
    for row in data or []:
        row["x"] /= 255
    return data and [sum(row["x"] for row in data)]
"""


def test_a_batch_that_cannot_be_shared_out_runs_again_from_what_the_clients_sent(site):
    site.add_model("sum", SUMMING, config={"batchSize": 2, "maxBatchDelay": 3_600_000})
    server = site.torchserve("--models", "sum.mar", properties={"service_envelope": "kserve"})
    bodies = [json.dumps({"instances": [{"x": x}]}).encode() for x in (255, 510)]
    pending = [server.inference.begin("POST", "/v1/models/sum:predict", b, JSON) for b in bodies]
    assert [reply.result().ok()["predictions"] for reply in pending] == [[1], [2]]


def test_a_models_own_envelope_overrides_the_servers(site):
    handler = "def handle(data, context): return data and [str(sorted(row)) for row in data]"
    own = {"servers": None, "none": " None", "yaml": "json", "entry": None, "wrong": "jason"}
    for name, envelope in own.items():
        site.add_model(name, handler, config={"serviceEnvelope": envelope})
    entries = {name: {"1.0": {"serviceEnvelope": "none"}} for name in ("yaml", "entry")}
    properties = {"service_envelope": "body", "models": json.dumps(entries)}
    server = site.torchserve("--models", "all", properties=properties)
    body, headers = b'{"instances": [{"a": 1}]}', {"Content-Type": "application/json"}
    seen = {name: server.predict(name, body, headers).text for name in own}
    assert json.loads(seen.pop("yaml")) == {"predictions": ["['a']"]}
    unwrapped, plain = "['instances']", "['body']"
    assert seen == {"servers": unwrapped, "none": plain, "entry": plain, "wrong": unwrapped}
    server.wait_for_output("wrong 1.0: serviceEnvelope is ignored: it must be one of none, body")
