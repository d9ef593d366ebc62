"""A snapshot's model that cannot be registered is kept, shown and tried again."""

import signal

import pytest

from support import handlers, wait_until
from support.snapshots import CHANGED_STATE, add_archives, change_state, read_state, restart

READY = "/v2/health/ready"


@pytest.fixture(autouse=True)
def saved(site):
    """Leaves a snapshot of echo 1.0, mirror 1.0 and mirror 2.0, which is the default."""
    add_archives(site)
    site.write_config()
    server = restart(site)
    change_state(server)
    server.stop()


def hide(site, *stems):
    for stem in stems:
        (site.store / f"{stem}.mar").rename(site.folder / f"{stem}.mar")


def bring_back(site):
    for path in site.folder.glob("*.mar"):
        path.rename(site.store / path.name)


def unrestored(server):
    models = server.management.get("/status").ok()["unrestored"]
    return {f"{model['name']}/{model['version']}": model for model in models}


def state_after_a_good_start(site, server):
    server.stop()
    bring_back(site)
    return read_state(restart(site))


@pytest.mark.parametrize(
    ("fault", "signal_number"), [("empty store", signal.SIGTERM), ("no room", signal.SIGKILL)]
)
def test_a_bad_start_loses_nothing_and_is_not_ready(site, fault, signal_number):
    if fault == "empty store":
        hide(site, "echo", "mirror-1", "mirror-2")
    else:
        site.write_config({"max_archive_size": 1})
    server = restart(site, ready=False)
    probe = server.inference.get(READY)
    server.send_signal(signal_number)
    server.wait()

    site.write_config()
    assert state_after_a_good_start(site, server) == CHANGED_STATE
    assert probe.status == 503
    assert probe.json()["detail"] == "None of the snapshot's models could be restored."


def test_the_models_return_with_their_store(site):
    hide(site, "echo", "mirror-1", "mirror-2")
    server = restart(site, ready=False)
    bring_back(site)
    wait_until(lambda: not unrestored(server), "the models to be restored")
    wait_until(lambda: server.inference.get(READY).status == 200, "readiness")
    assert read_state(server) == CHANGED_STATE
    assert server.predict("mirror").ok()["version"] == "2.0"


def test_the_error_is_shown_wherever_an_operator_looks(site):
    hide(site, "echo")
    server = restart(site)
    cause = "Model not found at: echo.mar"
    entry = unrestored(server)["echo/1.0"]
    assert (entry["url"], entry["default"]) == ("echo.mar", True)
    assert cause in entry["error"]
    for reply in (server.management.get("/models/echo"), server.management.put("/models/echo")):
        assert reply.error() == (404, "ModelNotFoundException", "Model not found: echo")
        assert cause in reply.json()["detail"]
    index = server.management.post("/v2/repository/index").ok()
    assert [cause in model["reason"] for model in index if model["name"] == "echo"] == [True]
    printed = site.run("flambeau", "status", server.management.url, "--interval=0.01").stdout
    assert f"echo 1.0 is not restored yet: {cause}" in printed

    wait_until(lambda: unrestored(server)["echo/1.0"]["attempts"] > 1, "another try")
    server.stop()
    assert server.output().count("Failed to load model") == 1


def test_only_unregistering_removes_a_model(site):
    hide(site, "echo", "mirror-1", "mirror-2")
    server = restart(site, ready=False)
    assert server.management.delete("/models/mirror").status == 403
    assert server.management.delete("/models/mirror/3.0").status == 404
    server.management.delete("/models/mirror/1.0").ok()
    server.management.delete("/models/echo").ok()
    assert list(unrestored(server)) == ["mirror/2.0"]
    assert list(state_after_a_good_start(site, server)) == ["mirror", "mirror/2.0"]


def test_a_server_with_nothing_left_to_restore_is_ready(site):
    hide(site, "echo", "mirror-1", "mirror-2")
    server = restart(site, ready=False)
    for name in ("echo", "mirror"):
        server.management.post(f"/v2/repository/models/{name}/unload").ok()
    assert server.inference.get(READY).status == 200
    assert state_after_a_good_start(site, server) == {}


@pytest.mark.parametrize("chosen_meanwhile", [False, True])
def test_a_missing_default_stays_the_default_unless_another_is_chosen(site, chosen_meanwhile):
    hide(site, "mirror-2")
    server = restart(site)
    assert server.describe("mirror")["modelVersion"] == "1.0"
    if chosen_meanwhile:
        server.management.put("/models/mirror/1.0/set-default").ok()
    state = state_after_a_good_start(site, server)
    assert "mirror/2.0" in state
    assert state["mirror"][0] == ("1.0" if chosen_meanwhile else "2.0")


def test_a_registration_takes_the_place_of_the_model_only_if_it_succeeds(site):
    hide(site, "mirror-2")
    site.add_model("broken", "import a_missing_module", name="mirror", version="2.0")
    site.add_model("fixed", handlers.ECHO, name="mirror", version="2.0")
    server = restart(site)
    assert server.management.post("/models?url=broken.mar").status == 500
    assert list(unrestored(server)) == ["mirror/2.0"]
    server.management.post("/models?url=fixed.mar").ok()
    assert unrestored(server) == {}
    assert server.describe("mirror")["modelUrl"] == "fixed.mar"
