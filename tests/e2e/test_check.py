"""`flambeau check` and `flambeau archive`."""

import json
import os
import re

import pytest

from support import handlers, onnx_models, write_archive
from support.oip import tensor
from support.web import serve_folder
from support.workflows import write_workflow


def check(site, *arguments):
    """The exit status, and the output with each verdict followed by one space."""
    result = site.run("flambeau", "check", *arguments)
    assert os.listdir(site.temp) == []
    return result.returncode, re.sub(r"(?m)^  (\w+) +", r"\1 ", result.stdout)


def try_handler(site, body, batch_size=2):
    """Check a handler whose `handle` has this body, given `texts`, on two inputs."""
    source = (
        "import os, random\n"
        "def handle(data, context):\n"
        "    if data is None: return None\n"
        "    texts = [row['body'].decode() for row in data]\n"
        f"    {body}\n"
    )
    write_archive(site.folder / "m.mar", source, config={"batchSize": batch_size})
    for name in "ab":
        (site.folder / name).write_text(name)
    return check(site, "m.mar", "--input", "a", "--input", "b")


def test_archive_builds_what_check_accepts(site):
    (site.folder / "my handler.py").write_text(handlers.ECHO)
    (site.folder / "flambeau.py").write_text("raise SystemExit(9)")  # Must not shadow ours.
    flags = ("--model-name", "m", "--version", "2", "--handler", "my handler.py")
    assert site.run("flambeau", "archive", *flags).returncode == 0
    assert site.run("flambeau", "archive", *flags).returncode == 1  # It exists now.
    status, output = check(site, "m.mar")
    assert status == 0
    assert "ok model m 2: minWorkers 1, batchSize 1" in output


def test_settings_are_honoured_or_ignored_and_the_store_is_left_alone(site):
    site.add_model("echo", handlers.ECHO, config={"batchsize": 4})
    with serve_folder(site.folder / "web") as url:
        write_archive(site.folder / "web/remote.mar", handlers.ECHO)
        config = site.write_config(
            {
                "load_models": f"echo.mar,{url}/remote.mar",
                "models": '{"echo": {"1.0": {"batchSize": 7}}}',
                "job_queue_sise": 5,
                "number_of_netty_threads": 4,
                "vmargs": "-Xmx1g",
                "keystore_pass": "hunter2",
            }
        )
        status, output = check(site, config)
    assert status == 0
    assert "ok inference_address\n" in output
    assert 'ignored Unknown setting "job_queue_sise" is ignored; did you mean job_queue_s' in output
    assert "ignored number_of_netty_threads is ignored. It tunes the Java" in output
    assert "ok vmargs" not in output
    assert "hunter2" not in output
    assert re.search(r'ignored .*"batchsize".*did you mean batchSize', output)
    assert "ok model echo 1.0: minWorkers 1, batchSize 7" in output
    assert "ok model remote 1.0" in output
    assert os.listdir(site.store) == ["echo.mar"]
    assert not (site.folder / "logs").exists()


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        ({"job_queue_size": "many"}, 'job_queue_size is "many"'),
        ({"model_store": "absent"}, "directory not found: absent"),
        ({"load_models": "absent.mar"}, "Model not found at: absent.mar"),
        ({"metrics_config": "absent.yaml"}, "absent.yaml"),
        ({"inference_address": "https://127.0.0.1:1", "keystore": "absent.p12"}, "absent.p12"),
    ],
)
def test_settings_that_would_fail(site, properties, words):
    status, output = check(site, site.write_config(properties))
    assert status == 1
    assert re.search(f"FAILS .*{words}", output)


def test_an_unknown_setting_gets_only_a_likely_hint(site):
    _, output = check(site, site.write_config({"batch_size": 8, "colour": "red"}))
    assert '"batch_size" is ignored; did you mean batchSize? Set that for each model' in output
    assert '"colour" is ignored; "flambeau settings" lists them all' in output
    assert "did you mean batchSize?" in site.run("flambeau", "serve", "--batch-size=8").stdout


def test_workflows_are_checked_with_their_nodes(site):
    site.add_model("echo", handlers.ECHO)
    models = {"a": {"url": "echo.mar", "batch-size": "4"}}
    functions = "def b(data, context): pass"
    write_workflow(site.store / "good.war", {"a": ["b"]}, models=models, functions=functions)
    write_workflow(site.store / "loop.war", {"a": ["a"]}, models=models)
    models = {"a": {"url": "absent.mar"}}
    write_workflow(site.store / "needy.war", {"a": ["b"]}, models=models, functions="import nil")
    files = sorted(os.listdir(site.store))

    status, output = check(site, site.store / "good.war")
    assert status == 0
    assert "good.war\nok model good__a 1.0: minWorkers 1, batchSize 4" in output
    assert "ok handler functions.py:b" in output and "loop.war" not in output
    status, output = check(site, site.store)
    assert status == 1
    assert "ok model good__b" in output and "loop.war\nFAILS" in output
    assert "FAILS The node needy__a: Model not found at: absent.mar" in output
    assert "FAILS functions.py:1: no module named nil" in output
    assert "ok model good__a" in check(site, site.write_config({"workflow_store": site.store}))[1]
    assert sorted(os.listdir(site.store)) == files


def test_a_file_may_leave_the_store_to_the_command_line(site):
    site.add_model("echo", handlers.ECHO)
    (site.folder / "own.properties").write_text("load_models=echo.mar")
    status, output = check(site, "own.properties")
    assert status == 0
    assert "echo.mar\nwarning not checked, since model_store is not set" in output
    assert "flambeau check STORE --config FILE" in output
    assert "ok model echo 1.0" in check(site, site.store, "--config", "own.properties")[1]


def test_a_store_is_checked_to_its_end_without_running_any_handler(site):
    marker = site.folder / "ran"
    source = f"""
open({str(marker)!r}, "w")
import json, helper.inner
from ts.context import Context, Nonsense
import ts.no_such_module
try:
    import optional_package
except ImportError:
    pass
def handle(data, context):
    import late_package
if __name__ == "__main__":
    import script_package
"""
    files = {
        "helper/__init__.py": "",
        "helper/inner.py": "from . import broken\nimport absent_package",
        "helper/broken.py": "print 'two'",
    }
    (site.store / "a.mar").write_text("no archive")
    site.add_model("b", source, files=files)
    manifest = '{"model": {"modelName": "c", "handler": "image_clasifier"}}'
    site.add_model("c", "", files={"MAR-INF/MANIFEST.json": manifest})
    site.add_model("d", handlers.ECHO)
    status, output = check(site, site.store)
    assert status == 1
    assert "a.mar\nFAILS Invalid model archive a.mar" in output
    assert "FAILS helper/inner.py:2: no module named absent_package" in output
    assert "FAILS helper/broken.py: SyntaxError" in output
    assert "FAILS handler.py:4: Flambeau's ts.context has no Nonsense" in output
    assert "FAILS handler.py:5: Flambeau does not provide ts.no_such_module" in output
    assert "warning handler.py:11: no module named late_package" in output
    assert "FAILS handler image_clasifier: it is neither in the model's folder nor built" in output
    assert "ok model d 1.0" in output
    assert "Failures: 6. Warnings: 1." in output
    assert not marker.exists()


def test_nothing_to_check_is_not_a_pass(site):
    assert check(site, site.store)[0] == 1
    assert check(site, "absent.mar")[0] == 2


def test_rounding_in_a_batch_is_no_difference(site):
    body = "p = 0.5 + len(texts) * 1e-7; return [{'p': p, 'text': f'{t} {p}'} for t in texts]"
    status, output = try_handler(site, body)
    assert status == 0
    assert "ok a batch of 2 gives the same answers" in output


@pytest.mark.parametrize(
    ("body", "batch_size", "status", "line"),
    [
        ("return texts[::-1]", 2, 0, "warning a gets another answer in a batch: 'a' became 'b'"),
        ("return [{'p': [1 / len(texts)]}] * len(texts)", 2, 0, "1.0 became 0.5 at ['p'][0]"),
        ("return [random.randbytes(9).hex()]", 2, 0, "warning b gets another answer each time"),
        ("return texts[:1]", 2, 1, "FAILS a batch fails: 503 the handler returned 1 results"),
        ("return texts[:1]", 1, 0, "warning a batch fails, so keep batchSize at 1"),
        ("os._exit(7)", 2, 1, "FAILS a alone: the worker exited with status 7"),
    ],
)
def test_what_samples_reveal(site, body, batch_size, status, line):
    found, output = try_handler(site, body, batch_size)
    assert line in output
    assert found == status


def test_an_exception_shows_its_traceback(site):
    status, output = try_handler(site, "return [{'a': 'fine'}[text] for text in texts]")
    assert status == 1
    assert "ok a alone: 200 fine" in output
    assert re.search(r'handler\.py", line 5, in handle', output)
    assert "FAILS b alone: 503 KeyError: 'b'" in output


def test_a_handler_that_does_not_load(site):
    (site.folder / "model.py").write_text("def handle(data, context):\n    open('weights.bin')\n")
    assert check(site, "model.py")[0] == 0
    status, output = check(site, "model.py", "--input", "model.py")
    assert status == 1
    assert 'model.py", line 2, in handle' in output
    assert "FAILS the handler does not load: FileNotFoundError" in output


def test_a_stuck_handler_meets_its_timeout_and_gets_the_content_type(site):
    source = "import time\ndef handle(data, _):\n    data and time.sleep(data[0]['body']['s'])"
    write_archive(site.folder / "m.mar", source, config={"responseTimeout": 1})
    (site.folder / "in").write_text('{"s": 600}')
    status, output = check(site, "m.mar", "--input", "in", "--content-type", "application/json")
    assert status == 1
    assert "FAILS in alone: it took longer than responseTimeout allows" in output


STREAMED = """
from ts.handler_utils.utils import send_intermediate_predict_response
def handle(data, context):
    if data:
        send_intermediate_predict_response(["1"] * len(data), context.request_ids, "", 200, context)
        return ["2"] * len(data)
"""
STEPPED = """
def handle(data, context):
    if data:
        context.stopping_criteria = [lambda text: text == "2"] * len(data)
        return ["1" if row else "2" for row in data]
"""
AWAITED = """
async def handle(data, context):
    return ["12"] * len(data)
"""
SEQUENCED = """
seen = set()
def handle(data, context):
    if data:
        ids = {context.get_sequence_id(index) for index in range(len(data))} - seen - {None}
        seen.update(ids)
        return ["12"] * len(ids)
"""


@pytest.mark.parametrize(
    ("source", "config"),
    [
        (STREAMED, {}),
        (STEPPED, {"continuousBatching": True}),
        (AWAITED, {"asyncCommunication": True}),
        (SEQUENCED, {"sequenceBatching": True, "sequenceMaxIdleMSec": 1000}),
    ],
    ids=["streamed", "continuous", "async", "sequence"],
)
def test_samples_run_in_the_mode_of_the_model(site, source, config):
    write_archive(site.folder / "m.mar", source, config={"batchSize": 2, **config})
    (site.folder / "in").write_text("x")
    status, output = check(site, "m.mar", "--input", "in")
    assert "ok in alone: 200 12\n" in output
    assert "ok a batch of 2 gives the same answers" in output
    assert status == 0


@onnx_models.needs_worker
def test_an_onnx_model_is_tried_on_its_own_worker(site):
    graph = "(float[N] x) => (float[N] y) { y = Neg(x) }"
    (site.folder / "m.onnx").write_bytes(onnx_models.model(graph))
    for name in "xz":
        request = {"inputs": [tensor([2], "FP32", name=name)]}
        (site.folder / name).write_text(json.dumps(request))
    status, output = check(site, "m.onnx", "--input", "x")
    assert (status, "ok x" in output) == (0, True), output
    status, output = check(site, "m.onnx", "--input", "z")
    assert (status, "FAILS z" in output, "400" in output) == (1, True, True), output
