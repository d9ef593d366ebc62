"""A worker may die in any way. Its requests run again, it restarts, and the cause is reported."""

import re
import signal
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from support import handlers, wait_until
from support.processes import Process
from support.raw import encode_request

# The fault, its label in the metrics, and what the worker's last error says.
DEATHS = [
    ("exit", "exit", "exited with status 3"),
    ("segfault", "signal", "signal 11 (SIGSEGV)"),
    ("sigkill", "signal", "signal 9 (SIGKILL)"),
    ("garbage", "protocol", "broke the protocol: it sent an unexpected frame"),
    ("hang-up", "protocol", "closed its socket"),
]

# Notes the time of each load, and fails it while the file `broken` exists.
FRAGILE = """
import os, time

def handle(data, context):
    if data is not None:
        return ["ok"] * len(data)
    folder = context.model_yaml_config["folder"]
    if os.path.exists(f"{folder}/broken"):
        with open(f"{folder}/loads", "a") as loads:
            print(time.monotonic(), file=loads)
        raise OSError("the weights are gone")
"""


@pytest.fixture(scope="module")
def server(module_site):
    return module_site.torchserve()


@pytest.fixture(scope="module")
def journal(module_site):
    return module_site.journal()


@pytest.fixture
def register(module_site, server):
    def register(name, handler, **config):
        module_site.add_model(name, handler, config=config)
        return server.management.post(f"/models?url={name}.mar&initial_workers=1")

    return register


@pytest.mark.parametrize(("fault", "cause", "words"), DEATHS)
def test_a_death_costs_no_request_and_is_reported(server, register, journal, fault, cause, words):
    register(fault, handlers.FAULTY, **journal.config).ok()
    (first_pid,) = server.wait_for_workers(fault, 1)
    body = f"{fault} {fault} once".encode()

    assert server.predict(fault, body).body == body
    assert journal.batches_of(fault) == [[fault], [fault]]
    (worker,) = server.describe(fault)["workers"]
    assert (worker["status"], worker["restarts"]) == ("READY", 1)
    assert words in worker["lastError"]
    assert not Process.of(first_pid).is_running()
    assert server.metric("flambeau_worker_restarts_total", model_name=fault, cause=cause) == 1
    assert server.metric("flambeau_retries_total", model_name=fault, cause="worker_died") == 1
    assert server.metric("flambeau_failures_total", model_name=fault) == 0


def test_a_lone_request_that_hangs_fails_once_and_its_worker_is_replaced(server, register, journal):
    register("hang", handlers.FAULTY, responseTimeout=1, **journal.config).ok()
    reply = server.predict("hang", b"hang hang")
    assert reply.error() == (500, "InternalServerException", "Worker died.")
    assert "responseTimeout" in reply.json()["detail"]

    assert server.predict("hang", b"after-hang").body == b"after-hang"
    assert journal.batches_of("hang") == [["hang"]]
    assert "responseTimeout" in server.describe("hang")["workers"][0]["lastError"]
    labels = {"model_name": "hang", "cause": "response_timeout"}
    assert server.metric("flambeau_worker_restarts_total", **labels) == 1
    assert server.metric("flambeau_failures_total", **labels) == 1


@pytest.mark.parametrize("attempts", [1, 3])
def test_max_attempts_is_how_often_a_request_may_run(server, register, journal, attempts):
    name = f"attempts{attempts}"
    register(name, handlers.FAULTY, maxAttempts=attempts, **journal.config).ok()
    reply = server.predict(name, f"{name} exit".encode())
    assert reply.error() == (500, "InternalServerException", "Worker died.")
    assert reply.json()["detail"] == "the worker exited with status 3"
    assert server.predict(name, b"next").status == 200
    assert len(journal.batches_of(name)) == attempts


def test_a_kill_from_outside_loses_neither_running_nor_queued_work(module_site, server, register):
    gate = module_site.gate()
    register("gated", handlers.GATED, **gate.config).ok()
    running = server.begin_predict("gated", b"running")
    victim = gate.next_batch().pid
    queued = server.begin_predict("gated", b"queued")
    server.wait_for_queue("gated", 1)

    Process.of(victim).send(signal.SIGKILL)
    assert [gate.pass_batch(), gate.pass_batch()] == [["running"], ["queued"]]
    assert [running.result().text, queued.result().text] == ["running", "queued"]


def test_work_written_ahead_to_a_dead_worker_keeps_its_attempts(server, register, journal):
    register("ahead", handlers.FAULTY, maxAttempts=1, **journal.config).ok()
    bodies = [b"ahead0 exit", *(b"ahead%d" % number for number in range(1, 20))]
    with ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in bodies]
        for connection in connections * 15:
            connection.request("POST", "/predictions/ahead", b"warm-up")
        # The server finds them all waiting at once, and so writes them to the worker together.
        server.process.send(signal.SIGSTOP)
        stack.callback(server.process.send, signal.SIGCONT)
        for connection, body in zip(connections, bodies, strict=True):
            connection.send(encode_request("POST", "/predictions/ahead", body))
        server.process.send(signal.SIGCONT)
        replies = [connection.read_reply() for connection in connections]
    assert replies[0].status == 500
    assert [reply.body for reply in replies[1:]] == bodies[1:]


def last_error(server, name):
    """The text of the worker's last error, and the time that ends it."""
    error = wait_until(lambda: server.describe(name)["workers"][0].get("lastError"), "a death")
    return re.fullmatch(r"(.*?)(?: \(at (\S+Z)\))?", error, re.DOTALL).groups()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sigkill", "the worker was killed by signal 9 (SIGKILL)"),
        ("exit", "the worker exited with status 3"),
        ("hang-up", "the worker closed its socket"),
    ],
)
def test_an_exception_that_a_worker_survived_is_not_blamed(server, register, journal, fault, cause):
    name = f"survivor-{fault}"
    register(name, handlers.FAULTY, maxAttempts=1, **journal.config).ok()
    assert server.predict(name, b"survived raise").status == 503
    assert server.predict(name, f"fatal {fault}".encode()).status >= 500
    text, when = last_error(server, name)
    assert text == cause
    assert timedelta(0) <= datetime.now(UTC) - datetime.fromisoformat(when) < timedelta(hours=1)


CRASHING = """
import ctypes, os, resource, threading

def handle(data, context):
    if data is None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        threading.Thread(target=lambda: threading.Event().wait()).start()
    elif data[0]["body"] == b"segfault":
        os.write(2, b"a harmless warning\\n")
        ctypes.string_at(0)
    else:
        os.write(2, b"an assertion failed\\n")
        os.abort()
"""


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        ("segfault", 'handler.py", line 10 in handle'),
        ("abort", 'handler.py", line 13 in handle; its last words: an assertion failed'),
    ],
)
def test_a_crash_names_the_handler_s_line_to_operators_only(server, register, fault, ending):
    name = f"crash-{fault}"
    register(name, CRASHING, maxAttempts=1).ok()
    assert "handler.py" not in server.predict(name, fault.encode()).text
    assert last_error(server, name)[0].endswith(ending)


HANGING = """
import helper

def handle(data, context):
    if data is not None or context.model_yaml_config.get("at_load"):
        helper.wait(context.model_yaml_config["code"])
"""
HELPER = "import re, signal, time\n\ndef wait(code):\n    exec(code)\n"


def register_hanging(site, server, name, **config):
    site.add_model(name, HANGING, config=config, files={"helper.py": HELPER})
    return server.management.post(f"/models?url={name}.mar&initial_workers=1")


# The second never gives up the interpreter, so no handler written in Python could run.
@pytest.mark.parametrize("code", ["time.sleep(600)", "re.match('(a+)+b', 'a' * 99)"])
def test_a_timeout_shows_where_the_handler_hung(module_site, server, code):
    name = f"hung{len(code)}"
    register_hanging(module_site, server, name, code=code, responseTimeout=1).ok()
    assert "helper.py" not in server.predict(name, b"x").text
    wait_until(lambda: server.describe(name)["workers"][0].get("restarts"), "the restart")
    assert last_error(server, name)[0].endswith('helper.py", line 4 in wait')
    wait_until(
        lambda: re.search(rf'{name}.*handler.py", line 6 in handle', server.output()), "the stack"
    )


def test_a_worker_that_ignores_the_request_for_its_stack_is_killed(module_site, server):
    code = "signal.signal(signal.SIGRTMAX, signal.SIG_IGN); time.sleep(600)"
    register_hanging(module_site, server, "deaf", code=code, responseTimeout=1).ok()
    assert server.predict("deaf", b"x").status == 500
    wait_until(lambda: server.describe("deaf")["workers"][0].get("restarts"), "the restart")
    assert (
        last_error(server, "deaf")[0] == "the worker took longer than responseTimeout allows (1 s)"
    )


def test_a_load_that_hangs_names_its_line(module_site, server):
    config = {"code": "time.sleep(600)", "at_load": True, "startupTimeout": 3}
    reply = register_hanging(module_site, server, "hung-load", **config)
    assert reply.json()["detail"].endswith('helper.py", line 4 in wait')


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("x = 1\n1 / 0", r"\(in helper.py, line 2\)"),
        (
            "import json\njson.loads('')",
            r"\(in helper.py, line 2; raised in /.*decoder.py, line \d+\)",
        ),
        ("\nimport absent", r"'absent' \(in helper.py, line 2\)"),
        ("\ndef", r"\(helper.py, line 2\) \(in handler.py, line 2\)"),
    ],
)
def test_a_load_error_names_its_file_and_line(module_site, server, source, place):
    name = f"failing{len(source)}"
    module_site.add_model(name, HANGING, files={"helper.py": source})
    reply = server.management.post(f"/models?url={name}.mar&initial_workers=1")
    assert re.search(f"{place}$", reply.json()["detail"]), reply.text


def break_model(site, server, register, name, **config):
    folder = site.folder / name
    folder.mkdir()
    (folder / "loads").touch()
    register(name, FRAGILE, folder=str(folder), **config).ok()
    (folder / "broken").touch()
    Process.of(server.wait_for_workers(name, 1)[0]).send(signal.SIGKILL)
    return folder


def test_a_worker_that_cannot_load_backs_off_and_recovers(module_site, server, register):
    folder = break_model(module_site, server, register, "fragile")
    wait_until(lambda: len((folder / "loads").read_text().split()) >= 3, "three failed loads")
    refusal = server.predict("fragile")
    (folder / "broken").unlink()
    assert refusal.status == 503
    assert refusal.json()["detail"] == "the model failed to load (OSError)"
    assert "the weights are gone" in server.describe("fragile")["workers"][0]["lastError"]

    # Lower bounds only, which a slow machine cannot break.
    loads = [float(line) for line in (folder / "loads").read_text().split()]
    first_pause_s, second_pause_s = (later - earlier for earlier, later in pairwise(loads[:3]))
    assert first_pause_s >= 0.25 and second_pause_s >= 0.5
    server.wait_for_workers("fragile", 1)
    assert server.predict("fragile").text == "ok"
    labels = {"model_name": "fragile", "cause": "load_failed"}
    assert server.metric("flambeau_worker_restarts_total", **labels) >= 3


def test_a_worker_that_was_given_up_is_replaced_by_scaling(module_site, server, register):
    folder = break_model(module_site, server, register, "lost", maxRetryTimeoutInSec=0)
    wait_until(lambda: server.describe("lost")["workers"][0].get("state") == "failed", "the end")
    assert server.predict("lost").status == 503
    (folder / "broken").unlink()
    server.management.put("/models/lost?min_worker=1&synchronous=true").ok()
    assert server.predict("lost").text == "ok"


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("module", "import no_such_module", "No module named 'no_such_module'"),
        ("signal", "import os; os.kill(os.getpid(), 15)", "signal 15 (SIGTERM)"),
        ("status", "import os; os.write(2, b'no licence\\n'); os._exit(7)", "status 7; its last"),
        ("frames", "import os; os.write(3, bytes(16))", "broke the protocol"),
        ("slow", "import threading; threading.Event().wait()", "startupTimeout allows (1 s)"),
    ],
)
def test_a_failed_load_names_its_cause(server, register, name, source, words):
    config = {"startupTimeout": 1} if name == "slow" else {}
    reply = register(name, f"{source}\n{handlers.ECHO}", **config)
    assert reply.status == 500
    assert words in reply.json()["detail"]
    assert name not in server.model_names()


def test_registering_workers_that_keep_dying_after_they_load_gets_an_answer(site):
    handler = """
import os, threading

def handle(data, context):
    threading.Timer(0.3, os._exit, [1]).start()
"""
    site.add_model("brief", handler)
    server = site.torchserve()
    assert server.management.post("/models?url=brief.mar&initial_workers=4").status in (200, 500)
