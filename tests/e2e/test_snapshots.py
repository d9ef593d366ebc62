"""What a snapshot keeps, and what a later start takes from it."""

import json
import shutil
import signal
import stat
from pathlib import Path

import pytest

from support import handlers, write_archive
from support.snapshots import (
    CHANGED_STATE,
    add_archives,
    change_state,
    read_state,
    restart,
    snapshots,
)

NO_KEYS = {"disable_token_authorization": None, "enable_model_api": None}


@pytest.fixture(autouse=True)
def archives(site):
    add_archives(site)
    site.write_config()


def start_from_named_file(site, properties=None, env=None):
    """Leaves no config.properties, so that the next start has only the snapshot."""
    path = site.write_config(properties).rename(site.folder / "named.properties")
    return restart(site, "--ts-config", path, env=env)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_every_answered_change_survives(site, signal_number):
    server = restart(site)
    change_state(server)
    server.send_signal(signal_number)
    server.wait()
    kinds = [path.stem.partition("-")[2] for path in snapshots(site)]
    last = ["shutdown"] if signal_number == signal.SIGTERM else []
    assert kinds == ["startup", *["snapshot"] * 7, *last]

    newest = snapshots(site)[-1]
    server = restart(site)
    assert read_state(server) == CHANGED_STATE
    assert server.predict("mirror").ok()["version"] == "2.0"
    assert "Restoring" in server.wait_for_output(newest.name)


def test_a_snapshot_that_torchserve_wrote_opens(site):
    """TorchServe 0.12.0 wrote it after `change_state`. Only its path to Python was changed."""
    folder = site.folder / "logs/config"
    shutil.copytree(Path(__file__).with_name("torchserve_snapshot"), folder)
    assert read_state(restart(site)) == CHANGED_STATE


def test_what_torchserves_format_cannot_say_is_restored_too(site):
    outside = site.folder / "outside"
    shutil.unpack_archive(write_archive(site.folder / "folder.mar", handlers.ECHO), outside, "zip")
    site.add_model("two", handlers.ECHO, files={"other.py": handlers.MIRROR})
    site.write_config({"load_models": "echo.mar"})
    server = restart(site)
    server.management.post("/models?url=two.mar&handler=other.py&model_name=$$HOME$$%20%C3%A9").ok()
    server.management.post(f"/models?url={outside}/").ok()
    server.stop()
    assert snapshots(site)[-1].read_bytes().isascii()

    server = restart(site)
    assert server.predict("$$HOME$$%20%C3%A9").ok()["model"] == "$$HOME$$ é"
    assert server.describe("folder")["modelUrl"] == f"{outside}/"
    assert server.inference.post("/invocations", b"the start-up model").text == "the start-up model"


def test_an_unset_batch_delay_stays_unset(site):
    server = restart(site)
    server.management.post("/models?url=echo.mar&batch_size=4").ok()
    server.management.post("/models?url=echo.mar&model_name=set&max_batch_delay=100").ok()
    server.stop()
    restart(site).stop()
    line = snapshots(site)[-1].read_text().split("model_snapshot=")[1].splitlines()[0]
    models = json.loads(line.replace("\\n", "").replace("\\:", ":"))["models"]
    unset = {name: v["1.0"]["flambeau"]["maxBatchDelayUnset"] for name, v in models.items()}
    assert unset == {"echo": True, "set": False}


def test_an_unregistered_model_stays_away_until_the_operator_names_it_again(site):
    site.write_config({"load_models": "echo.mar,mirror-1.mar"})
    server = restart(site)
    server.management.delete("/models/echo").ok()
    server.stop()
    for arguments, properties, expected in [
        ([], {"load_models": "echo.mar,mirror-1.mar"}, ["mirror"]),
        (["--models", "flag=echo.mar"], {}, ["flag", "mirror"]),
        ([], {"load_models": "file=echo.mar"}, ["file", "flag", "mirror"]),
    ]:
        site.write_config(properties)
        server = restart(site, *arguments)
        assert server.model_names() == expected
        server.stop()


def test_a_line_that_is_changed_or_deleted_in_config_properties_takes_effect(site):
    site.write_config({"cors_allowed_origin": "*", "job_queue_size": 1, "model_store": None})
    restart(site, "--model-store", "store", "--models", "echo.mar").stop()
    site.write_config({"job_queue_size": 2, "model_store": None})
    server = restart(site)
    assert server.describe("echo")["jobQueueStatus"]["remainingCapacity"] == 2
    assert server.inference.get("/ping").headers["access-control-allow-origin"] is None


def test_without_a_file_the_settings_come_from_the_snapshot(site):
    start_from_named_file(site, {"job_queue_size": 7, "load_models": "echo.mar"}).stop()
    for _ in range(2):
        server = restart(site, "--disable-token-auth")
        assert server.describe("echo")["jobQueueStatus"]["remainingCapacity"] == 7
        assert "job_queue_size" in server.wait_for_output("come from the snapshot")
        server.stop()


@pytest.mark.parametrize("value", ["true", "$$SAMPLE_OPEN$$"])
def test_weakened_security_is_not_inherited(site, value):
    env = {"SAMPLE_OPEN": "true"}
    start_from_named_file(site, dict.fromkeys(NO_KEYS, value), env).stop()
    server = restart(site, env=env)
    assert server.management.get("/models").status == 400
    management = server.management.with_key(server.key("management"))
    assert management.post("/models?url=echo.mar").status == 405
    server.wait_for_output("enable_model_api is not inherited")


def test_weakening_flags_last_for_one_run_even_if_the_snapshot_is_named(site):
    site.write_config(NO_KEYS)
    restart(site, "--disable-token-auth", "--enable-model-api").stop()
    server = restart(site, "--ts-config", snapshots(site)[-1])
    assert server.management.get("/models").status == 400


def test_secrets_from_the_environment_are_not_written_and_the_file_is_private(site):
    site.write_config({"enable_envvars_config": "true", "cors_allowed_origin": "$$SAMPLE_TEXT$$"})
    restart(site, env={"TS_KEYSTORE_PASS": "hunter2", "SAMPLE_TEXT": "hunter2"}).stop()
    newest = snapshots(site)[-1]
    assert stat.S_IMODE(newest.stat().st_mode) == 0o600
    assert "cors_allowed_origin=$$SAMPLE_TEXT$$" in newest.read_text()
    assert "hunter2" not in newest.read_text()


def test_a_missing_archive_is_fatal_only_in_a_named_snapshot(site):
    restart(site, "--models", "echo.mar", "mirror-1.mar").stop()
    (site.store / "echo.mar").unlink()
    result = site.run("torchserve", "--foreground", "--ncs", "--ts-config", snapshots(site)[-1])
    assert result.returncode == 1
    assert (
        "Model archive file for model :echo, version :1.0 not found in model store" in result.stdout
    )
    server = restart(site)
    assert server.model_names() == ["mirror"]
    assert "WARN" in server.wait_for_output("Failed to load model: echo.mar")


def test_strangers_and_damaged_snapshots_are_skipped(site):
    restart(site, "--models", "echo.mar").stop()
    newest = snapshots(site)[-1]
    newest.with_name("notes.txt").write_text("not a snapshot")
    text = newest.read_text()
    newest.with_name("29990101000000000-snapshot.cfg").write_text(text[: text.index("batchSize")])
    server = restart(site)
    assert server.model_names() == ["echo"]
    server.wait_for_output("Skipping the damaged snapshot")
    # A name from the future must not hide what is saved from now on.
    assert snapshots(site)[-1].name == "29990101000000001-startup.cfg"


def test_a_named_file_or_ncs_starts_afresh(site):
    restart(site, "--models", "echo.mar").stop()
    before = snapshots(site)
    server = restart(site, "--ncs")
    assert server.model_names() == []
    server.stop()
    assert snapshots(site) == before
    assert restart(site, "--ts-config", "config.properties").model_names() == []


def test_a_hand_written_model_snapshot_beats_load_models_and_the_yaml(site):
    site.add_model("echo", handlers.ECHO, config={"batchSize": 9})
    entry = {"defaultVersion": True, "marName": "echo.mar", "minWorkers": 1, "batchSize": 2}
    snapshot = {"name": "startup.cfg", "modelCount": 1, "models": {"renamed": {"1.0": entry}}}
    server = site.torchserve(
        properties={"model_snapshot": json.dumps(snapshot), "load_models": "all"}
    )
    assert server.model_names() == ["renamed"]
    assert server.describe("renamed")["batchSize"] == 2
    server.wait_for_output("load_models is ignored")


@pytest.mark.parametrize("listed", ["all", "echo.mar,mirror-1.mar"])
def test_a_list_that_could_not_be_loaded_is_loaded_at_the_next_start(site, listed):
    site.write_config({"load_models": listed})
    away = site.store.rename(site.folder / "away")
    site.store.mkdir()
    restart(site).stop()
    away.replace(site.store)
    assert restart(site).model_names() == ["echo", "mirror"]


def test_a_list_with_a_bad_entry_does_not_bring_back_an_unregistered_model(site):
    site.write_config({"load_models": "echo.mar,absent.mar"})
    server = restart(site)
    server.management.delete("/models/echo").ok()
    server.stop()
    assert restart(site).model_names() == []


def test_a_call_that_changes_nothing_writes_nothing(site):
    server = restart(site, "--models", "echo.mar")
    before = snapshots(site)
    server.management.put("/models/echo?min_worker=1&synchronous=true").ok()
    server.management.put("/models/echo/1.0/set-default").ok()
    assert snapshots(site) == before
    server.management.put("/models/echo?min_worker=0&synchronous=true").ok()
    assert len(snapshots(site)) == len(before) + 1


def test_a_change_that_could_not_be_saved_is_saved_by_the_next_call(site):
    server = restart(site, "--models", "echo.mar")
    folder = site.folder / "logs/config"
    shutil.rmtree(folder)
    folder.touch()
    server.management.put("/models/echo?min_worker=0&synchronous=true").ok()
    server.wait_for_output("The snapshot was not saved")
    folder.unlink()
    server.management.put("/models/echo?min_worker=0&synchronous=true").ok()
    assert len(snapshots(site)) == 1


def test_max_snapshots_keeps_the_newest_and_those_that_someone_chose(site):
    site.write_config({"max_snapshots": 2})
    restart(site).stop()
    named = snapshots(site)[-1]
    renamed = shutil.copy(named, named.with_name("20200101000000000-known-good.cfg"))
    server = restart(site, "--ts-config", named)
    for name in "abc":
        server.management.post(f"/models?url=echo.mar&model_name={name}&initial_workers=0").ok()
    assert snapshots(site)[:-2] == [renamed, named]
    server.send_signal(signal.SIGKILL)
    server.wait()
    assert restart(site).model_names() == ["a", "b", "c"]
