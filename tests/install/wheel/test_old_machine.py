"""The wheel on the oldest glibc and Python that it supports, with no other library in sight."""

import shutil
import ssl
import tarfile
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from install.environments import run
from install.wheel.old_machine import BUILD_PREFIX, PYTHON_PREFIX, OldMachine
from support import Client, handlers, write_archive
from support.ports import HOST

ABOUT = """
import os, sys

def handle(data, context):
    about = [sys.executable, os.confstr("CS_GNU_LIBC_VERSION"), os.getuid()]
    return [about for _ in data or ()]
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return OldMachine.create(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    export = "pkcs12 -export -inkey server.key -in server.pem -passout pass:secret"
    (folder / "hashed").mkdir()
    for command in (
        f"{new} -subj /CN=other -keyout other.key -out other.pem",
        f"{new} -subj /CN=root -keyout root.key -out hashed/root.pem",
        f"{new} -subj /CN=server -keyout server.key -out server.pem -CA hashed/root.pem"
        f" -CAkey root.key -addext subjectAltName=IP:{HOST}",
        f"{export} -out new.p12",
        f"{export} -out old.p12 -legacy",  # RC2, as keytool wrote until Java 8u301.
        "rehash hashed",
    ):
        run("openssl", *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def url(keys, tmp_path_factory):
    """Of an archive on an HTTPS server whose authority is in `keys`."""
    folder = tmp_path_factory.mktemp("web")
    write_archive(folder / "echo.mar", handlers.ECHO)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "server.pem", keys / "server.key")
    with ThreadingHTTPServer((HOST, 0), partial(SimpleHTTPRequestHandler, directory=folder)) as web:
        web.socket = context.wrap_socket(web.socket, server_side=True)
        Thread(target=web.serve_forever, args=(0.02,), daemon=True).start()
        yield f"https://{HOST}:{web.server_port}/echo.mar"
        web.shutdown()


def test_it_serves_as_process_1_on_the_python_that_installed_it(machine, site):
    site.add_model("about", ABOUT)
    server = machine.torchserve(site)
    python = str(PYTHON_PREFIX / "bin/python3.9")
    assert server.predict("about").ok() == [python, "glibc 2.28", 1000]
    server.send_signal()
    assert server.wait() == 0


def test_another_python_beside_the_programs_is_not_taken(machine, site):
    stranger = machine.home / ".local/bin/python3"
    stranger.symlink_to("flambeau-onnx")
    try:
        site.add_model("echo", handlers.ECHO)
        assert machine.torchserve(site).predict("echo", b"hello").body == b"hello"
    finally:
        stranger.unlink()


def test_every_module_compiles_and_the_python_commands_run(machine, site):
    (packages,) = machine.home.glob(".local/lib/python3.9/site-packages")
    run(PYTHON_PREFIX / "bin/python3.9", "-m", "compileall", "-q", packages)
    (site.folder / "handler.py").write_text(handlers.ECHO)
    flambeau = machine.command(site, "flambeau")
    flags = ("--model-name", "echo", "--version", "1", "--handler", "handler.py")
    assert site.run(*flambeau, "archive", *flags).returncode == 0
    checked = site.run(*flambeau, "check", "echo.mar", "--input", "handler.py")
    assert checked.returncode == 0 and "handler.py alone: 200" in checked.stdout


def test_it_reads_utf16_without_glibcs_conversion_modules(machine, site):
    config = site.write_config({"default_response_timeout": 77})
    config.write_text(config.read_text(), encoding="utf-16")
    site.add_model("echo", handlers.ECHO)
    flags = ("--start", "--ncs", "--models=all", "--ts-config", config)
    server = site.start(*machine.command(site, "torchserve"), *flags)
    server.process = server.process.descendants()[0]  # Signals go past bubblewrap.
    assert server.describe("echo")["responseTimeout"] == 77


def test_it_unpacks_each_format_with_any_file_name(machine, site):
    archive = site.add_model("zipped", handlers.ECHO, files={"größe.txt": "x"})
    unpacked = site.folder / "unpacked"
    with zipfile.ZipFile(archive) as zipped:
        zipped.extractall(unpacked)
    with tarfile.open(site.folder / "tarred.tar.gz", "w:gz") as tarred:
        tarred.add(unpacked, "tarred")
    server = machine.torchserve(site)
    query = f"url=file://{site.folder}/tarred.tar.gz&model_name=tarred&initial_workers=1"
    server.management.post(f"/models?{query}").ok()
    assert server.predict("tarred", b"hello").body == b"hello"
    assert len(list(site.temp.rglob("größe.txt"))) == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"private_key_file": "/keys/server.key", "certificate_file": "/keys/server.pem"},
        {"keystore": "/keys/new.p12", "keystore_pass": "secret"},
        {"keystore": "/keys/old.p12", "keystore_pass": "secret"},
    ],
    ids=["PEM", "PKCS12", "PKCS12 with RC2"],
)
def test_it_serves_https(machine, site, keys, settings):
    site.add_model("echo", handlers.ECHO)
    address = {"inference_address": f"https://{HOST}:{site.ports.inference}"}
    machine.torchserve(site, {**address, **settings}, ready=False, files={"/keys": keys})
    context = ssl.create_default_context(cafile=keys / "hashed/root.pem")
    client = Client(site.ports.inference, tls=context)
    assert client.post("/predictions/echo", b"hello").body == b"hello"


@pytest.mark.parametrize(
    ("path", "source", "env"),
    [
        ("/etc/ssl/certs/ca-certificates.crt", "hashed/root.pem", {}),
        ("/etc/pki/tls/certs/ca-bundle.crt", "hashed/root.pem", {}),
        ("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "hashed/root.pem", {}),
        ("/etc/ssl/ca-bundle.pem", "hashed/root.pem", {"SSL_CERT_FILE": ""}),
        ("/etc/ssl/certs", "hashed", {}),
        ("/own.pem", "hashed/root.pem", {"SSL_CERT_FILE": "/own.pem"}),
        ("/own", "hashed", {"SSL_CERT_DIR": "/absent:/own"}),
    ],
    ids=["Debian", "RHEL", "Fedora", "SUSE", "folder", "SSL_CERT_FILE", "SSL_CERT_DIR"],
)
def test_downloads_trust_the_hosts_authorities(machine, site, keys, url, path, source, env):
    server = machine.torchserve(site, files={path: keys / source}, env=env)
    server.management.post(f"/models?url={url}").ok()
    assert server.model_names() == ["echo"]


def test_downloads_refuse_another_authority(machine, site, keys, url):
    files = {"/etc/ssl/certs/ca-certificates.crt": keys / "other.pem"}
    reply = machine.torchserve(site, files=files).management.post(f"/models?url={url}")
    assert reply.status == 400
    assert "SSL_CERT_FILE and SSL_CERT_DIR name the authorities" in reply.json()["detail"]


def test_nothing_is_read_from_the_folder_that_built_the_wheel(machine, site, keys, url, tmp_path):
    """Were they read, the certificates would let the download pass, and the settings end TLS."""
    shutil.copytree(keys / "hashed", tmp_path / "ssl/certs")
    for name in ("cacert.pem", "cert.pem"):
        shutil.copy(keys / "hashed/root.pem", tmp_path / "ssl" / name)
    (tmp_path / "ssl/openssl.cnf").write_text(
        "openssl_conf = a\n[a]\nproviders = b\n[b]\nnull = c\n[c]\nactivate = 1\n"
    )
    address = {"inference_address": f"https://{HOST}:{site.ports.inference}"}
    server = machine.torchserve(site, address, ready=False, files={str(BUILD_PREFIX): tmp_path})
    reply = server.management.post(f"/models?url={url}")
    assert reply.status == 400
    assert "install ca-certificates" in reply.json()["detail"]
