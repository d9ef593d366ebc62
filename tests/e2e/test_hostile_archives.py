"""An archive cannot write outside its folder, or fill the disk."""

import io
import json
import stat
import tarfile
import zipfile

import pytest

from support import handlers

MANIFEST = json.dumps({"model": {"modelName": "m", "modelVersion": "1", "handler": "handler.py"}})
MODEL = [("MAR-INF/MANIFEST.json", "file", MANIFEST), ("handler.py", "file", handlers.ECHO)]
TAR_TYPES = {
    "file": tarfile.REGTYPE,
    "link": tarfile.SYMTYPE,
    "hard link": tarfile.LNKTYPE,
    "pipe": tarfile.FIFOTYPE,
}

# Entries are (name, kind, contents or target). OUT is a folder that holds the file "victim", and
# UP leads to the root from anywhere.
ESCAPES = {
    "dots": ([("UP/OUT/victim", "file", "x")], "points outside"),
    "inner dots": ([("a/UP/OUT/new", "file", "x")], "points outside"),
    "absolute": ([("OUT/victim", "file", "x")], "points outside"),
    "link out": ([("a", "link", "OUT/victim")], "points outside"),
    "relative link out": ([("a", "link", "UP/OUT")], "points outside"),
    "file through a link": ([("a", "link", "OUT"), ("a/victim", "file", "x")], "points outside"),
    "file over a link": ([("a", "link", "OUT/victim"), ("./a", "file", "x")], "points outside"),
    "link through a link": ([("a", "link", "OUT"), ("a/new", "link", ".")], "points outside"),
    "chain of links": ([("a", "link", "b/.."), ("b", "link", ".")], "points outside"),
    "deep name": ([("a/" * 65 + "b", "file", "x")], "64 folders"),
    "long name": ([("a" * 2049, "file", "x")], "2048 bytes"),
    "bomb": ([("a", "file", "\0" * 2_000_000)], "max_archive_size"),
    "bomb in parts": ([(f"a{n}", "file", "\0" * 400_000) for n in range(3)], "max_archive_size"),
    "many entries": ([(f"a{n}", "file", "") for n in range(100)], "max_archive_entries"),
}
TAR_ESCAPES = {
    "hard link out": ([("a", "hard link", "OUT/victim"), ("a", "file", "x")], "points outside"),
    "hard link by dots": ([("a", "hard link", "UP/OUT/victim")], "points outside"),
    "pipe": ([("a", "pipe", "")], "not a file, folder or link"),
    "bomb of links": ([(f"a{n}", "link", "x" * 500_000) for n in range(40)], "limit of 16 MiB"),
}


def write_zip(path, entries):
    with zipfile.ZipFile(path, "w") as archive:
        for name, kind, text in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = ((stat.S_IFLNK if kind == "link" else stat.S_IFREG) | 0o644) << 16
            archive.writestr(info, text, zipfile.ZIP_DEFLATED)


def write_tar(path, entries):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, kind, text in entries:
            info = tarfile.TarInfo(name)
            info.type = TAR_TYPES[kind]
            info.size, info.linkname = (len(text), "") if kind == "file" else (0, text)
            archive.addfile(info, io.BytesIO(text.encode()))


FORMATS = {"mar": write_zip, "tar.gz": write_tar}


@pytest.fixture(scope="module")
def server(module_site):
    limits = {"max_archive_size": 1_000_000, "max_archive_entries": 100}
    return module_site.torchserve(properties=limits)


@pytest.mark.parametrize(
    ("suffix", "case"),
    [("mar", case) for case in ESCAPES] + [("tar.gz", case) for case in ESCAPES | TAR_ESCAPES],
)
def test_a_hostile_archive_is_refused_and_leaves_nothing(module_site, server, suffix, case):
    outside = module_site.folder / "outside"
    outside.mkdir(exist_ok=True)
    (outside / "victim").write_text("untouched")

    def expand(text):
        return text.replace("UP/", "../" * 19 + "..").replace("OUT", str(outside))

    entries, words = (ESCAPES | TAR_ESCAPES)[case]
    entries = [(expand(name), kind, expand(text)) for name, kind, text in entries]
    FORMATS[suffix](module_site.store / f"hostile.{suffix}", MODEL + entries)
    before = set(module_site.temp.rglob("*"))

    reply = server.management.post(f"/models?url=hostile.{suffix}")
    assert reply.error()[:2] == (400, "InvalidModelException")
    assert words in reply.text
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [
        ("victim", "untouched")
    ]
    assert set(module_site.temp.rglob("*")) == before


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_link_within_the_archive_works(module_site, server, suffix):
    entries = [MODEL[0], ("handler.py", "link", "a/b.py"), ("a/b.py", "file", handlers.ECHO)]
    FORMATS[suffix](module_site.store / f"linked.{suffix}", entries)
    server.management.post(f"/models?url=linked.{suffix}&initial_workers=1").ok()
    assert server.predict("m", b"hello").body == b"hello"
    server.management.delete("/models/m").ok()
