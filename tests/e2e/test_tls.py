"""HTTPS: where the certificate comes from, which versions are spoken, and what is refused."""

import random
import socket
import ssl
import subprocess

import pytest

from support import Client, handlers
from support.ports import HOST
from support.waiting import PATIENCE_S


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """An authority, and a server certificate that is signed through an intermediate."""
    folder = tmp_path_factory.mktemp("tls")
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    for command in (
        f"{new} -subj /CN=root -keyout root.key -out root.pem",
        f"{new} -subj /CN=middle -keyout middle.key -out middle.pem -CA root.pem -CAkey root.key",
        f"req -x509 -newkey rsa:2048 -noenc -days 2 -subj /CN=server -keyout server.key"
        f" -out server.pem -CA middle.pem -CAkey middle.key -addext subjectAltName=IP:{HOST}",
        "rsa -in server.key -traditional -out pkcs1.key",
        "rsa -in server.key -aes128 -passout pass:secret -out locked.key",
        "pkcs12 -export -inkey server.key -in server.pem -certfile middle.pem"
        " -passout pass:secret -out server.p12",
        "req -x509 -newkey rsa:1024 -noenc -subj /CN=small -keyout small.key -out small.pem",
        "pkcs12 -export -inkey small.key -in small.pem -passout pass:secret -out small.p12",
        f"{new} -subj /CN=old -keyout old.key -out old.pem -CA root.pem -CAkey root.key -sha1",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    for chain, issuer in (("chain", "middle"), ("small-chain", "small"), ("old-chain", "old")):
        (folder / f"{chain}.pem").write_text(
            "".join((folder / f"{n}.pem").read_text() for n in ("server", issuer))
        )
    (folder / "level2.cnf").write_text(
        "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n"
        "[tls]\nCipherString = DEFAULT:@SECLEVEL=2\n"
    )
    (folder / "old.jks").write_bytes(b"\xfe\xed\xfe\xed\0\0\0\2")
    return folder


def https(site, files, **settings):
    paths = {
        key: files / name for key, name in settings.items() if key.endswith(("_file", "store"))
    }
    return {"inference_address": f"https://{HOST}:{site.ports.inference}", **settings, **paths}


def start(site, properties):
    site.add_model("echo", handlers.ECHO)
    return site.torchserve("--models", "all", properties=properties, ready=False)


def context_for(version, authority=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = context.maximum_version = version
    if authority:
        context.load_verify_locations(authority)
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@pytest.mark.parametrize(
    "settings",
    [
        {"private_key_file": "server.key", "certificate_file": "chain.pem"},
        {"private_key_file": "pkcs1.key", "certificate_file": "chain.pem"},
        {"keystore": "server.p12", "keystore_pass": "secret"},
        {},
    ],
    ids=["PKCS8", "PKCS1", "PKCS12", "generated"],
)
def test_large_bodies_pass_over_both_versions(site, files, settings):
    start(site, https(site, files, **settings))
    body = random.randbytes(6_000_000)
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = context_for(version, files / "root.pem" if settings else None)
        client = Client(site.ports.inference, tls=context)
        assert client.post("/predictions/echo", body).body == body
    assert client.post("/predictions/echo", body * 2).status == 413


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion:DeprecationWarning")
def test_old_versions_cbc_and_plain_http_are_refused(site, files):
    server = start(site, https(site, files, keystore="server.p12", keystore_pass="secret"))
    for version, ciphers, alert in [
        (ssl.TLSVersion.TLSv1_1, "ALL:@SECLEVEL=0", "ALERT_PROTOCOL_VERSION"),
        (ssl.TLSVersion.TLSv1_2, "ECDHE-RSA-AES128-SHA", "ALERT_HANDSHAKE_FAILURE"),
    ]:
        context = context_for(version)
        context.set_ciphers(ciphers)
        with (
            socket.create_connection((HOST, site.ports.inference), PATIENCE_S) as connection,
            pytest.raises(ssl.SSLError, match=alert),
        ):
            context.wrap_socket(connection)
    reply = server.predict("echo", b"in the clear")
    assert reply.status == 403
    assert reply.json() == {"status": "This TorchServe instance only accepts HTTPS requests"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"private_key_file": "server.key"}, "must be set together"),
        (
            {"private_key_file": "root.key", "certificate_file": "chain.pem"},
            "the certificate's key",
        ),
        ({"private_key_file": "locked.key", "certificate_file": "chain.pem"}, "unencrypted"),
        ({"private_key_file": "server.key", "certificate_file": "absent.pem"}, "No such file"),
        ({"keystore": "server.p12"}, "open with keystore_pass"),
        ({"keystore": "old.jks"}, "keytool -importkeystore"),
        ({"keystore": "server.p12", "keystore_type": "JKS"}, "keytool -importkeystore"),
    ],
)
def test_unusable_key_material_stops_the_start(site, files, settings, expected):
    assert expected in site.refusal(properties=https(site, files, **settings))


@pytest.mark.parametrize(
    ("key", "certificate", "expected"),
    [
        ("small.key", "small.pem", 'small.pem: the certificate "/CN=small" has a 1024-bit RSA key'),
        (None, "small.p12", 'small.p12: the certificate "/CN=small" has a 1024-bit RSA key'),
        ("server.key", "small-chain.pem", 'chain\'s certificate "/CN=small" has a 1024-bit RSA'),
        ("old.key", "old.pem", '"/CN=old" is signed with SHA1'),
        ("server.key", "old-chain.pem", '"/CN=old" is signed with SHA1'),
    ],
)
def test_a_weak_certificate_is_named(site, files, monkeypatch, key, certificate, expected):
    monkeypatch.setenv("OPENSSL_CONF", str(files / "level2.cnf"))  # The default varies by system.
    settings = {"private_key_file": key, "certificate_file": certificate}
    if key is None:
        settings = {"keystore": certificate, "keystore_pass": "secret"}
    refusal = site.refusal(properties=https(site, files, **settings))
    assert expected in refusal
    assert "PEM" not in refusal and "keystore_pass" not in refusal
