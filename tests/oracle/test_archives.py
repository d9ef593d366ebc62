"""Archives from the real archiver answer alike on both servers, and ours load in TorchServe."""

import dataclasses
import json
import re
import shutil
import subprocess
import zipfile

import pytest

import flambeau.loading.torch_compat
from oracle.archives.plain import FORMATS, STYLES
from oracle.archives.pytorch import PYTORCH
from support import ORACLE_BIN_DIR, wait_until
from support.site import BIN_DIR

PROPERTIES = {
    "metrics_mode": "prometheus",
    "model_metrics_auto_detect": "true",
    "disable_system_metrics": "true",
}


def each(samples):
    return pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.name)


@pytest.fixture(scope="module")
def original(original_site):
    """TorchServe predates this torch, so its workers get the old calls back, as Flambeau's do."""
    folder = original_site.folder / "python"
    folder.mkdir()
    shutil.copy(flambeau.loading.torch_compat.__file__, folder)
    (folder / "sitecustomize.py").write_text(
        "import torch_compat\ntorch_compat.restore_old_torch()"
    )
    properties = PROPERTIES | {"workflow_store": original_site.store}
    return original_site.torchserve(properties=properties, env={"PYTHONPATH": str(folder)})


@pytest.fixture(scope="module")
def flambeau_server(module_site, original_site):
    return module_site.torchserve(properties=PROPERTIES | {"model_store": original_site.store})


def play(server, sample, url):
    """Register the archive, and return its replies and whatever else the sample compares."""
    server.management.post(f"/models?url={url}&initial_workers=1").ok()
    try:
        pending = []
        for ask in sample.asks:
            path = ask.path.format(sample.name)
            pending.append(server.inference.begin("POST", path, ask.body, ask.headers))
            if not sample.together:
                pending[-1].result()
        replies = [reply.result() for reply in pending]
        facts = {name: metric_samples(server, name) for name in sample.metrics}
        if sample.customized:
            (description,) = server.management.get(f"/models/{sample.name}?customized=true").ok()
            facts["customized"] = description["customizedMetadata"]
        return replies, facts
    finally:
        server.management.delete(f"/models/{sample.name}").ok()


def metric_samples(server, name):
    def find():
        return re.findall(rf"^{name}\{{(.*)\}} (\S+)$", server.metrics.get("/metrics").text, re.M)

    found = wait_until(find, f"the metric {name}")
    return [(labels.rstrip(","), float(value)) for labels, value in found]


def leaves(value, path=""):
    """A JSON value's scalars and empty containers, each after the path that leads to it."""
    if not value or not isinstance(value, (dict, list)):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(item, f"{path}/{key!r}")


def assert_same_reply(ours, theirs, tolerance):
    assert ours.status == theirs.status
    for name, value in theirs.headers.items():
        if name.lower().startswith(("x-", "content-type")) and name.lower() != "x-request-id":
            assert ours.headers[name] == value
    if theirs.status >= 400 and theirs.headers["content-type"] == "application/json":
        assert ours.error() == theirs.error()
    elif tolerance:
        mine, expected = dict(leaves(ours.json())), dict(leaves(theirs.json()))
        assert list(mine) == list(expected)
        for path, value in expected.items():
            is_close = isinstance(value, float) and abs(mine[path] - value) <= tolerance * abs(
                value
            )
            assert is_close or mine[path] == value, path
    else:
        assert ours.body == theirs.body
        assert theirs.reason in (ours.reason, "")  # It sends none unless the handler sets one.


def compare(sample, url, original, flambeau_server):
    theirs, their_facts = play(original, sample, url)
    ours, our_facts = play(flambeau_server, sample, url)
    assert [reply.status for reply in theirs] == [ask.status for ask in sample.asks], theirs
    for ask, mine, expected in zip(sample.asks, ours, theirs, strict=True):
        if ask.corrected is None:
            assert_same_reply(mine, expected, sample.tolerance)
        else:
            assert mine.status == ask.corrected
    assert our_facts == their_facts


@each([*FORMATS, *STYLES, *PYTORCH])
def test_same_answers(sample, original_site, original, flambeau_server, tmp_path):
    url = sample.build(ORACLE_BIN_DIR, tmp_path, original_site.store)
    compare(sample, url, original, flambeau_server)


@each(FORMATS)
def test_torchserve_loads_our_archive(sample, original_site, original, tmp_path):
    sample = dataclasses.replace(sample, name=f"our-{sample.name}")
    url = sample.build(BIN_DIR, tmp_path, original_site.store)
    (reply,), _ = play(original, sample, url)
    assert reply.ok() == {
        ".env": None,
        "MAR-INF/MANIFEST.json": None,
        "deep/er/leaf.txt": "léaf",
        "lister.py": None,
        "one.txt": "1",
        "top.txt": "top",
        "two.txt": "2",
    }


def test_our_workflow_archive_is_theirs_and_runs_in_torchserve(original_site, original, tmp_path):
    (tmp_path / "flow.yaml").write_text("{models: {timeout-ms: 60000}, dag: {greet: []}}")
    (tmp_path / "word.txt").write_text("hello")
    (tmp_path / "nodes.py").write_text("def greet(data, context): return [open('word.txt').read()]")
    flags = "--workflow-name flow --spec-file flow.yaml --handler nodes.py --extra-files word.txt"
    contents = []
    for bin_dir in (ORACLE_BIN_DIR, BIN_DIR):
        command = [bin_dir / "torch-workflow-archiver", *flags.split(), "-f"]
        command += ["--export-path", original_site.store]
        subprocess.run(command, cwd=tmp_path, env={"TMPDIR": str(original_site.temp)}, check=True)
        with zipfile.ZipFile(original_site.store / "flow.war") as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(files.pop("WAR-INF/MANIFEST.json")) | {"createdOn": None}
        contents.append((files, manifest))
    assert contents[0] == contents[1]
    original.management.post("/workflows?url=flow.war").ok()
    assert original.inference.post("/wfpredict/flow", b"x").text == "hello"
