"""Triton's calls for a model's configuration and statistics."""

import time

import pytest

from support import handlers
from support.oip import binary_request, binary_response, tensor
from support.rpc import Channel, failure, oip

TENSORS = {"inputs": [{"name": "words", "datatype": "BYTES", "shape": [-1]}]}
ENVELOPE = {"serviceEnvelope": "tensors"}
SLEEP_NS = 50_000_000
SLOW = f"""
import time

def handle(data, context):
    time.sleep({SLEEP_NS / 1e9})
    return data and [1 / len(row["body"]) for row in data]
"""


@pytest.fixture(scope="module")
def server(module_site):
    config = {"batchSize": 4, "maxBatchDelay": 7, "tensors": TENSORS}
    archives = [
        module_site.add_model("slow", SLOW),
        module_site.add_model("batched", handlers.ECHO, config=config),
        module_site.add_model("batched-1", handlers.ECHO, name="batched", version="1"),
    ]
    return module_site.serve(*archives, "--disable-token-auth")


def test_the_server_lists_both_extensions(server):
    extensions = server.inference.get("/v2").ok()["extensions"]
    assert {"model_configuration", "statistics"} <= set(extensions)


def test_a_configuration(server):
    assert server.inference.get("/v2/models/batched/versions/1.0/config").ok() == {
        "name": "batched",
        "platform": "python",
        "max_batch_size": 0,
        "input": [{"name": "words", "data_type": "TYPE_STRING", "dims": [-1]}],
        "output": [],
        "dynamic_batching": {"max_queue_delay_microseconds": 7000},
    }
    with Channel(server.ports.inference) as channel:
        config = channel.oip.ModelConfig(oip.ModelConfigRequest(name="batched")).config
        assert config.dynamic_batching.max_queue_delay_microseconds == 7000
        plain = channel.oip.ModelConfig(oip.ModelConfigRequest(name="slow")).config
        assert not plain.HasField("dynamic_batching")
        absent = oip.ModelConfigRequest(name="absent")
        assert failure(channel.oip.ModelConfig, absent)[0] == "NOT_FOUND"


def test_statistics_count_and_time_every_request(server):
    began_ms = time.time() * 1000
    assert [server.predict("slow", body).status for body in (b"a", b"b", b"")] == [200, 200, 503]
    (entry,) = server.inference.get("/v2/models/slow/stats").ok()["model_stats"]
    assert (entry["version"], entry["inference_count"], entry["execution_count"]) == ("1", 2, 3)
    assert began_ms <= entry["last_inference"] <= time.time() * 1000 + 2
    durations = entry["inference_stats"]
    counts = {name: duration["count"] for name, duration in durations.items()}
    computing = dict.fromkeys(("compute_input", "compute_infer", "compute_output"), 2)
    assert counts == {
        "success": 2,
        "fail": 1,
        "queue": 2,
        "cache_hit": 0,
        "cache_miss": 0,
        **computing,
    }
    assert durations["success"]["ns"] > durations["compute_infer"]["ns"] >= 2 * SLEEP_NS
    assert durations["fail"]["ns"] >= SLEEP_NS


def test_statistics_of_every_model_keep_versions_apart(server):
    expected = [("batched", "1.0"), ("batched", "1"), ("slow", "1")]
    listed = server.inference.get("/v2/models/stats").ok()["model_stats"]
    assert [(entry["name"], entry["version"]) for entry in listed] == expected
    with Channel(server.ports.inference) as channel:
        listed = channel.oip.ModelStatistics(oip.ModelStatisticsRequest()).model_stats
    assert [(entry.name, entry.version) for entry in listed] == expected
    assert server.inference.get("/v2/models/slow/versions/9/stats").error()[0] == 404


def test_the_version_that_the_statistics_show_can_be_asked_for(site):
    echo = "def handle(data, context): return data"
    server = site.serve(site.add_model("echo", echo, config=ENVELOPE), "--disable-token-auth")
    for call in ("", "/ready", "/config", "/stats"):
        assert server.inference.get(f"/v2/models/echo/versions/1{call}").status == 200
    x = tensor(b"a", "INT8")
    body, headers = binary_request(x, parameters={"binary_data_output": True})
    reply = server.inference.post("/v2/models/echo/versions/1/infer", body, headers)
    assert binary_response(reply)["outputs"] == [x]
    assert server.inference.post("/predictions/echo/1", b"").status == 404
    with Channel(server.ports.inference) as channel:
        named = {"name": "echo", "version": "1"}
        assert channel.oip.ModelReady(oip.ModelReadyRequest(**named)).ready
        assert channel.oip.ModelStatistics(oip.ModelStatisticsRequest(**named)).model_stats
        inputs = [{"name": "x", "datatype": "INT8", "shape": [0]}]
        call = oip.ModelInferRequest(model_name="echo", model_version="1", inputs=inputs)
        assert channel.oip.ModelInfer(call).model_version == "1.0"


def test_a_model_called_stats_keeps_its_metadata(site):
    server = site.serve(site.add_model("stats", handlers.ECHO), "--disable-token-auth")
    assert server.inference.get("/v2/models/stats").ok()["versions"] == ["1.0"]
