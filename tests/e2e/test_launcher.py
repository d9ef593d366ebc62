"""`ts.launcher`, with which handlers' integration tests run a server."""

import pytest

from support import Client, handlers
from support.ports import is_listening
from support.waiting import PATIENCE_S
from ts import launcher


@pytest.fixture(autouse=True)
def private_server(site, monkeypatch):
    """The launcher finds its server by the pid file in TEMP."""
    monkeypatch.chdir(site.folder)
    for name in ("TEMP", "TMPDIR"):
        monkeypatch.setenv(name, str(site.temp))
    yield
    launcher.stop()


def test_start_register_and_stop(site):
    site.add_model("echo", handlers.ECHO)
    lines = launcher.start(snapshot_file=site.write_config(), no_config_snapshots=True)
    assert launcher.register_model("renamed", "echo.mar").status_code == 200
    assert launcher.register_model_with_params({"url": "absent.mar"}).json()["code"] == 404
    assert Client(site.ports.inference).post("/predictions/renamed", b"hi").body == b"hi"
    launcher.stop()
    assert not is_listening(site.ports.inference)
    assert any("renamed" in line for line in iter(lambda: lines.get(timeout=PATIENCE_S), None))


def test_a_failed_start_raises_with_the_reason(site):
    with pytest.raises(RuntimeError, match="absent"):
        launcher.start(model_store="absent", snapshot_file=site.write_config())
