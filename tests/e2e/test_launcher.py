"""`ts.launcher`, with which handlers' integration tests run a server."""

import subprocess
import sys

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
    registered = launcher.register_model("renamed", "echo.mar")
    registered.raise_for_status()
    assert (registered.status_code, registered.ok) == (200, True)
    assert b"renamed" in registered.content
    assert registered.headers["CONTENT-TYPE"] == "application/json"
    absent = launcher.register_model_with_params({"url": "absent.mar"})
    assert (absent.json()["code"], bool(absent)) == (404, False)
    with pytest.raises(OSError, match=r"(?s)404 Not Found.*absent\.mar"):
        absent.raise_for_status()
    assert Client(site.ports.inference).post("/predictions/renamed", b"hi").body == b"hi"
    launcher.stop()
    assert not is_listening(site.ports.inference)
    assert any("renamed" in line for line in iter(lambda: lines.get(timeout=PATIENCE_S), None))


def test_a_failed_start_raises_with_the_reason(site):
    with pytest.raises(RuntimeError, match="absent"):
        launcher.start(model_store="absent", snapshot_file=site.write_config())


def test_ts_model_server_is_the_command(site):
    command = [sys.executable, "-m", "ts.model_server", "--ncs", "--ts-config", site.write_config()]
    # The output goes to a file, since a server in the background would hold a pipe open.
    with open("output", "w") as output:
        assert subprocess.call([*command, "--start", "--model-store", "no"], stdout=output) == 1
        assert subprocess.call([*command, "--start"], stdout=output, stderr=output) == 0
    assert is_listening(site.ports.inference)
