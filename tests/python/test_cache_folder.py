"""Where cached entries are kept. A change here would lose the entries that users have."""

from pathlib import Path

import pytest

from flambeau.files.cache import cache_folder, make_writable


@pytest.mark.parametrize(
    ("variable", "base"),
    [("/var/cache", "/var/cache"), ("", "/home/me/.cache"), ("relative", "/home/me/.cache")],
)
def test_the_folder_follows_the_xdg_rule(monkeypatch, variable, base):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("XDG_CACHE_HOME", variable)
    assert cache_folder("translation") == Path(base, "flambeau/translation")


def test_a_folder_is_made_unless_a_file_is_in_the_way(tmp_path):
    assert make_writable(tmp_path / "a/b")
    (tmp_path / "file").touch()
    assert not make_writable(tmp_path / "file")
    assert not make_writable(tmp_path / "file/b")
