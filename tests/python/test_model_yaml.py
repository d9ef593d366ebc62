"""A model's YAML file opens however an editor saved it."""

import codecs

import pytest
import yaml

from flambeau.files.model_files import get_yaml_config

TEXT = "greeting: héllo\r\nsizes: [1, 2]\n"
PADDING = "# A comment that takes the first accent past the parser's first read.\n" * 1000
SAVED = {
    "utf-8": TEXT.encode(),
    "utf-8 with a mark": TEXT.encode("utf-8-sig"),
    "utf-8 with two marks": codecs.BOM_UTF8 + TEXT.encode("utf-8-sig"),
    "utf-16-le": codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16 with two marks": ("\ufeff" + TEXT).encode("utf-16"),
    "latin-1": TEXT.encode("latin-1"),
    "long latin-1": (PADDING + TEXT).encode("latin-1"),
}


@pytest.fixture(params=["libyaml", "pure Python"])
def read(request, tmp_path, monkeypatch):
    if request.param != "libyaml":
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)

    def read(data):
        (tmp_path / "model.yaml").write_bytes(data)
        return get_yaml_config(tmp_path / "model.yaml")

    return read


@pytest.mark.parametrize("name", SAVED)
def test_every_encoding_gives_the_same_settings(read, name):
    assert read(SAVED[name]) == {"greeting": "héllo", "sizes": [1, 2]}


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, b"# caf\xe9"])
def test_an_empty_file_has_no_settings(read, data):
    assert read(data) == {}


@pytest.mark.parametrize(
    "data", [b"a: [", b"a: \x01", b"a: \x93b\x94", b"- a", "a: b".encode("utf-16")[:-1]]
)
def test_a_broken_file_is_refused(read, data):
    with pytest.raises((yaml.YAMLError, ValueError)):
        read(data)
