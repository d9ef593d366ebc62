"""Servers that share a working folder leave each other's keys alone."""

import json
import signal
from contextlib import closing

import pytest

from support import Site, handlers


@pytest.fixture
def neighbour(site):
    """Has its own ports, and runs its servers in the folder of `site`."""
    archive = site.add_model("echo", handlers.ECHO)
    with closing(Site()) as other:
        own_folder, other.folder = other.folder, site.folder
        try:
            yield other, archive
        finally:
            other.folder = own_folder


def status_of(site, server):
    return site.run("flambeau", "status", server.management.url, "--interval=0.01").returncode


def test_each_server_has_a_key_file_of_its_own(site, neighbour):
    other, archive = neighbour
    first = site.serve(archive)
    usual = site.folder / "key_file.json"
    first.management.with_key(first.key("API")).get("/token?type=management")
    keys = usual.read_text()

    second = other.serve(archive)
    own = site.folder / f"key_file.{other.ports.management}.json"
    assert usual.read_text() == keys
    second.wait_for_output(f"The keys are in {own.name}")
    api = second.management.with_key(json.loads(own.read_text())["API"]["key"])
    assert api.get("/token?type=management").status == 200
    assert (status_of(site, first), status_of(site, second)) == (0, 0)

    second.stop()
    assert (usual.read_text(), own.exists()) == (keys, False)


def test_the_files_of_killed_servers_get_in_nobodys_way(site, neighbour):
    other, archive = neighbour
    for server in (site.serve(archive), other.serve(archive)):
        server.send_signal(signal.SIGKILL)
        server.wait()
    server = other.serve(archive)
    assert [path.name for path in site.folder.glob("key_file*")] == ["key_file.json"]
    assert status_of(site, server) == 0


def test_keys_that_an_operator_supplied_under_the_usual_name_are_left_alone(site, neighbour):
    other, archive = neighbour
    usual = site.folder / "key_file.json"
    keys = json.dumps({"inference": "supplied-inference-key", "management": "supplied-other-key"})
    usual.write_text(keys)
    site.serve(archive, "--token-key-file", usual)
    other.serve(archive).stop()
    assert usual.read_text() == keys
