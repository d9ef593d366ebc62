"""The archives, snapshots, key files and translation caches that releases wrote still open."""

import json
import shutil

import pytest

from support.released import RELEASES
from support.snapshots import read_state, restart

JSON = {"Content-Type": "application/json"}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, site):
    """A release's folder. The site's store has a copy of its archives."""
    shutil.copytree(request.param / "store", site.store, dirs_exist_ok=True)
    return request.param


@pytest.mark.parametrize("archive", ["greeter.mar", "greeter.tar.gz"])
def test_model_archive(site, release, archive):
    server = site.torchserve("--models", archive)

    assert server.predict("greeter", b"Ada").text == "Hello, Ada!"
    assert server.describe("greeter")["jobQueueStatus"]["remainingCapacity"] == 17


def test_workflow_archive(site, release):
    server = site.torchserve()
    server.management.post("/workflows?url=shout.war").ok()

    assert server.inference.post("/wfpredict/shout", b"hello").text == "HELLO"


def test_snapshot(site, release):
    shutil.copytree(release / "snapshots", site.folder / "logs/config")
    site.write_config({"model_store": None})  # Its ports override those of the snapshot.
    server = restart(site)

    # Version, fewest and most workers, batch size, batch delay and response timeout.
    assert read_state(server) == {
        "plain": ("2.0", 1, 3, 4, 7, 120),
        "plain/1.0": ("1.0", 0, 0, 1, 100, 120),
        "plain/2.0": ("2.0", 1, 3, 4, 7, 120),
        "renamed": ("1.0", 1, 1, 1, 100, 33),
        "renamed/1.0": ("1.0", 1, 1, 1, 100, 33),
    }
    assert server.describe("plain")["jobQueueStatus"]["remainingCapacity"] == 23
    assert server.predict("renamed", b"hello").text == "hello"


def test_key_file(site, release):
    path = release / "keys.json"
    keys = {kind: entry["key"] for kind, entry in json.loads(path.read_text()).items()}
    properties = {"disable_token_authorization": None, "token_key_file": path}
    server = site.torchserve("--models", "plain-1.mar", properties=properties)

    assert server.inference.with_key(keys["inference"]).post("/predictions/plain", b"a").text == "a"
    server.management.with_key(keys["management"]).get("/models").ok()
    assert server.management.with_key(keys["inference"]).get("/models").status == 400
    status = site.run("flambeau", "status", server.management.url, "--key-file", path, "--json")
    assert status.returncode == 0, status.stdout


def written_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_translation_cache(site, release, precision):
    import ctranslate2

    if precision not in ctranslate2.get_supported_compute_types("cpu"):
        pytest.skip(f"this CPU has no {precision}")
    example = json.loads((release / "translation.json").read_text())
    cache = shutil.copytree(release / "cache", site.folder / "cache")
    before = written_times(cache)
    server = site.serve(
        release / "checkpoint",
        f"--translation-precision={precision}",
        "--translation-max-output-tokens=6",
        env={"XDG_CACHE_HOME": str(cache), "CUDA_VISIBLE_DEVICES": ""},
    )
    answer = server.inference.post("/translate", json.dumps(example["request"]).encode(), JSON).ok()

    # Only converted weights run on CTranslate2, and a conversion would have written to the cache.
    facts = server.inference.get("/languages").ok()
    assert (facts["engine"], facts["precision"]) == ("ctranslate2", precision)
    assert written_times(cache) == before
    assert "converting" not in server.output()
    if precision == "float32":
        # This tokenizer has no W. The release dropped it, and the word is now kept instead.
        assert answer["translation"][0].startswith("We ")
        assert answer["translation"][1:] == example["float32_translation"][1:]
    else:  # CPUs round int8 differently, which is enough to change what random weights say.
        assert [bool(text) for text in answer["translation"]] == [True, True]
