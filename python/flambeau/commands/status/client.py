"""Ask a server for its report, and explain any other outcome."""

from __future__ import annotations

import http.client
import json
import socket
import ssl
from contextlib import closing
from typing import Any

from flambeau.commands.status.address import Address
from flambeau.commands.status.errors import StatusError
from flambeau.commands.status.keys import VARIABLE, Key

Report = dict[str, Any]

_TIMEOUT_S = 10
_BODY_BYTES_MAX = 64 << 20
_WRONG_PORT = "is not a Flambeau management port, which by default is 8081"


def fetch_report(address: Address, key: Key, *, insecure: bool) -> Report:
    """Uses no proxy and follows no redirect, so the key goes only to `address`."""
    headers = {"Authorization": f"Bearer {key.text}"} if key.text else {}
    try:
        with closing(_connect(address, insecure)) as connection:
            connection.request("GET", f"{address.prefix}/status", headers=headers)
            response = connection.getresponse()
            fields = _parse(response.read(_BODY_BYTES_MAX))
    except (OSError, http.client.HTTPException) as error:
        raise StatusError(_explain_failure(address, error)) from None
    if response.status == 200 and {"uptimeMs", "latencyBoundsMs", "models"} <= fields.keys():
        return fields
    raise StatusError(_explain_answer(address, key, response.status, fields))


def _connect(address: Address, insecure: bool) -> http.client.HTTPConnection:
    # Without a port, http.client would look for one at the end of an IPv6 address.
    port = address.port if address.port is not None else 443 if address.tls else 80
    if address.tls:
        context = ssl.create_default_context()
        if insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return http.client.HTTPSConnection(address.host, port, timeout=_TIMEOUT_S, context=context)
    if address.socket_path is not None:
        return _UnixConnection(address.socket_path)
    return http.client.HTTPConnection(address.host, port, timeout=_TIMEOUT_S)


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(_TIMEOUT_S)
        self.sock.connect(self._path)


def _parse(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _explain_failure(address: Address, error: Exception) -> str:
    if isinstance(error, (ConnectionRefusedError, FileNotFoundError)):
        return f"no server is listening at {address.text}"
    if isinstance(error, socket.timeout):
        return f"{address.text} did not answer within {_TIMEOUT_S} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"the certificate of {address.text} is not trusted ({error.verify_message}); "
            "name its authority in SSL_CERT_FILE, or pass --insecure"
        )
    if isinstance(error, ssl.SSLError):
        return f"{address.text} does not speak TLS ({error.reason}); try http://"
    if isinstance(error, OSError):
        return f"cannot reach {address.text}: {error.strerror or error}"
    return f"{address.text} does not speak HTTP/1.1, so it {_WRONG_PORT}"


def _explain_answer(address: Address, key: Key, status: int, fields: dict[str, Any]) -> str:
    detail = str(fields.get("detail"))
    if fields.get("type") == "InvalidKeyException":
        if "expired" in detail:
            return f"the key in {key.origin} has expired; replace it with /token?type=management"
        if "management key" in detail and key.text:
            return f"{address.text} refused the key in {key.origin}; it needs its management key"
        if "management key" in detail:
            return (
                f"{address.text} needs its management key, and {key.origin}; "
                f"set {VARIABLE} or pass --key-file"
            )
    if status == 403 and "HTTPS" in str(fields.get("status")):
        return f"{address.text} only accepts HTTPS; use https://"
    if status >= 500:
        return f"{address.text} answered with status {status}"
    return f"{address.text} {_WRONG_PORT} (/status answered {status}, with no report)"
