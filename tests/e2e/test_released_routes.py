"""Every released HTTP route, gRPC method and metric is still there."""

import os
import shutil
import sys
from pathlib import Path

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import handlers, wait_until
from support.released import RELEASES, read_lines, read_sections
from support.rpc import Channel
from support.waiting import PATIENCE_S
from support.workflows import write_workflow

ROUTES = read_sections("routes.txt")
GRPC_METHODS = read_sections("grpc.txt")
ANY_METHOD = "GET,HEAD,POST,PUT,DELETE,OPTIONS"
INVENTED_ROUTE = "GET /invented"
NVIDIA_SMI = """#!/bin/sh
case "$1" in
--query-gpu=index,uuid) echo '0, GPU-aaaa' ;;
*) echo '0, GPU-aaaa, 10, 1, 100, 1000' ;;
esac
"""
# BaseHandler reports HandlerTime. This one needs no weights.
TIMED_HANDLER = """
from ts.torch_handler.base_handler import BaseHandler

class Handler(BaseHandler):
    def initialize(self, context):
        pass

    def preprocess(self, data):
        return [1 // len(row["body"]) for row in data]

    def inference(self, data):
        return data

    def postprocess(self, data):
        return data
"""


@pytest.fixture(scope="module")
def server(module_site):
    """A server with a translation model, without which the translation routes do not exist."""
    module_site.add_model("echo", handlers.ECHO)
    write_workflow(module_site.store / "flow.war", {"a": []}, models={"a": {"url": "echo.mar"}})
    cache = shutil.copytree(RELEASES[-1] / "cache", module_site.folder / "cache")
    ports = module_site.ports
    return module_site.serve(
        RELEASES[-1] / "checkpoint",
        f"--model-store={module_site.store}",
        f"--grpc-inference-port={ports.grpc_inference}",
        f"--grpc-management-port={ports.grpc_management}",
        "--disable-token-auth",
        "--enable-model-api",
        env={"XDG_CACHE_HOME": str(cache)},
    )


def missing_routes(lines, send):
    """The routes that answer 404 or 405. What a path names exists, so no other 404 is possible."""
    missing = []
    for line in lines:
        methods, path = line.split()
        target = path.format(model="echo", version="1.0", workflow="flow")
        for method in methods.replace("ANY", ANY_METHOD).split(","):
            if send(method, target).status in (404, 405):
                missing.append(f"{method} {path}")
    return missing


@pytest.mark.parametrize("port", ["inference", "management", "metrics"])
def test_http_routes(server, port):
    def send(method, target):
        # An earlier request may have unregistered the model or the workflow.
        if "echo" not in server.model_names():
            server.management.post("/models?url=echo.mar").ok()
        if not server.management.get("/workflows").ok()["workflows"]:
            server.management.post("/workflows?url=flow.war").ok()
        return getattr(server, port).request(method, target)

    invented = [INVENTED_ROUTE, "PUT /v2/models/{model}/invented", "PUT /languages"]
    assert missing_routes([*ROUTES[port], *invented], send) == invented


def test_http_routes_of_a_shared_port(site):
    properties = {
        "management_address": f"http://127.0.0.1:{site.ports.inference}",
        "disable_token_authorization": None,
        "service_envelope": "kserve",
    }
    server = site.torchserve(properties=properties)

    def send(method, target):
        key = server.key("API" if target.startswith("/token") else "management")
        reply = server.inference.with_key(key).request(method, target)
        assert reply.status != 400, "a refused key would hide a missing route"
        return reply

    assert missing_routes([*ROUTES["shared"], INVENTED_ROUTE], send) == [INVENTED_ROUTE]


def is_implemented(channel, method):
    """An empty message is valid for every method, and changes nothing on the server."""
    call = channel.raw.stream_stream(method)(iter([b""]), timeout=PATIENCE_S)
    try:
        next(call, None)
    except grpc.RpcError as error:
        assert error.code() != grpc.StatusCode.DEADLINE_EXCEEDED, method
        return error.code() != grpc.StatusCode.UNIMPLEMENTED
    finally:
        call.cancel()
    return True


@pytest.mark.parametrize("port", ["inference", "management", "grpc_inference", "grpc_management"])
def test_grpc_methods(server, port):
    invented = "/grpc.health.v1.Health/Invented"
    methods = [*GRPC_METHODS[port.removeprefix("grpc_")], invented]
    with Channel(getattr(server.ports, port)) as channel:
        assert [method for method in methods if not is_implemented(channel, method)] == [invented]


def test_metrics(site, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    program = site.folder / "bin/nvidia-smi"
    program.parent.mkdir()
    program.write_text(NVIDIA_SMI)
    program.chmod(0o755)
    path = os.pathsep.join([str(program.parent), str(Path(sys.executable).parent)])
    site.add_model("timed", TIMED_HANDLER)
    server = site.torchserve("--models", "timed.mar", env={"PATH": path})
    assert server.predict("timed", b"x").status == 200
    assert server.predict("absent").status == 404
    assert server.predict("timed", b"").status == 503
    wait_until(lambda: "GPUMemoryUsed{" in server.metrics.get("/metrics").text, "GPU metrics")

    page = server.metrics.get("/metrics").text
    types = dict(line.split()[2:] for line in page.splitlines() if line.startswith("# TYPE "))
    labels = {
        family.name: {label for sample in family.samples for label in sample.labels}
        for family in text_string_to_metric_families(page)
    }

    def is_served(name, kind, *wanted):
        # The parser takes _total off the name of a counter.
        found = labels.get(name.removesuffix("_total"), set())
        return types.get(name) == kind and found.issuperset(wanted)

    invented = ["invented gauge", "QueueTime counter", "QueueTime gauge invented"]
    lines = [*read_lines("metrics.txt"), *invented]
    assert [line for line in lines if not is_served(*line.split())] == invented
