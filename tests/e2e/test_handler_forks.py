"""A process that the handler forks exits when it leaves the handler, and never answers."""

import pytest

# The parent answers with its child's exit status, or with None if the child does not exit.
FORK = """
import asyncio, os, select, sys
from ts.handler_utils.utils import send_intermediate_predict_response

def act(way, context):
    if way == "raise":
        raise ZeroDivisionError("in the child")
    if way == "exit":
        sys.exit(7)
    if way == "stream":
        send_intermediate_predict_response(["child"], context.request_ids, "", 200, context)
    return None if way == "none" else ["child"]

def status_of(pid):
    ended = os.pidfd_open(pid)
    if select.select([ended], [], [], 10)[0]:
        return [{"status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}]
    os.kill(pid, 9)
    return [{"status": None}]
"""
SYNC = f"""{FORK}
def handle(data, context):
    if data is not None:
        pid = os.fork()
        return status_of(pid) if pid else act(data[0]["body"].decode(), context)
"""
ASYNC = f"""{FORK}
async def handle(data, context):
    way = data[0]["body"].decode()
    if pid := os.fork():
        return status_of(pid)
    if way == "await":
        await asyncio.sleep(0)
        os._exit(9)
    return act(way, context)
"""
LOADING = f"""{FORK}
def handle(data, context):
    global STATUS
    if data is not None:
        return STATUS
    pid = os.fork()
    STATUS = status_of(pid) if pid else act(context.model_yaml_config["way"], context)
"""
STATUSES = {"return": 0, "none": 0, "raise": 1, "exit": 7, "stream": 1}


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("sync", SYNC)
    module_site.add_model("async", ASYNC, config={"asyncCommunication": True})
    for way in ("return", "raise"):
        module_site.add_model(f"load-{way}", LOADING, config={"way": way})
    return module_site.torchserve("--models", "sync.mar", "async.mar")


@pytest.mark.parametrize(
    ("model", "statuses"), [("sync", STATUSES), ("async", {**STATUSES, "await": 0})]
)
def test_a_child_that_leaves_the_handler_exits(server, model, statuses):
    pids = server.wait_for_workers(model, 1)
    for way, status in statuses.items():
        assert server.predict(model, way.encode()).ok() == {"status": status}, way
    assert server.wait_for_workers(model, 1) == pids
    server.wait_for_output("ZeroDivisionError: in the child")
    assert "Prediction failed" not in server.output()


@pytest.mark.parametrize("way", ["return", "raise"])
def test_a_child_that_leaves_the_load_exits(server, way):
    server.management.post(f"/models?url=load-{way}.mar&initial_workers=1").ok()
    assert server.predict(f"load-{way}").ok() == {"status": STATUSES[way]}
