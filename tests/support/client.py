"""An HTTP client for one port of a server under test."""

import http.client
import json
import socket
import ssl
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Thread
from typing import Any

from support.ports import HOST
from support.waiting import PATIENCE_S

Headers = Mapping[str, str]


@dataclass(frozen=True)
class Reply:
    status: int
    reason: str
    headers: http.client.HTTPMessage  # Looked up in any case; a missing name gives None.
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)

    def ok(self) -> Any:
        """The JSON of a reply that must have the status 200."""
        assert self.status == 200, self
        return self.json()

    def error(self) -> tuple[int, str, str]:
        """The status, type and message of a reply that must be an error in the API's format."""
        assert self.status >= 400, self
        assert self.headers["content-type"] == "application/json", self
        fields = self.json()
        assert fields["code"] == self.status, self
        return self.status, fields["type"], fields["message"]

    def __repr__(self) -> str:
        return f"<Reply {self.status} {self.body[:600]!r}>"


@dataclass(frozen=True)
class Client:
    """Opens a connection for each request, so that threads can share it."""

    port: int
    key: str | None = None
    tls: ssl.SSLContext | None = None
    unix_path: Path | None = None  # Connect here instead of to the port.

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def with_key(self, key: str) -> "Client":
        return replace(self, key=key)

    def _connect(self) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection(
                HOST, self.port, timeout=PATIENCE_S, context=self.tls
            )
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE_S)
        if self.unix_path:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE_S)
            connection.sock.connect(str(self.unix_path))
        return connection

    def request(
        self, method: str, target: str, body: bytes | None = None, headers: Headers | None = None
    ) -> Reply:
        authorization = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        with closing(self._connect()) as connection:
            connection.request(method, target, body, {**authorization, **(headers or {})})
            response = connection.getresponse()
            return Reply(response.status, response.reason, response.headers, response.read())

    def get(self, target: str, headers: Headers | None = None) -> Reply:
        return self.request("GET", target, None, headers)

    def post(self, target: str, body: bytes = b"", headers: Headers | None = None) -> Reply:
        return self.request("POST", target, body, headers)

    def put(self, target: str, body: bytes = b"", headers: Headers | None = None) -> Reply:
        return self.request("PUT", target, body, headers)

    def delete(self, target: str, headers: Headers | None = None) -> Reply:
        return self.request("DELETE", target, None, headers)

    def begin(
        self, method: str, target: str, body: bytes | None = None, headers: Headers | None = None
    ) -> Future[Reply]:
        """Make a request in the background."""
        future: Future[Reply] = Future()

        def run() -> None:
            try:
                future.set_result(self.request(method, target, body, headers))
            except Exception as error:
                future.set_exception(error)

        Thread(target=run, daemon=True).start()
        return future


def multipart(*parts: tuple[str, bytes] | tuple[str, bytes, str]) -> tuple[bytes, dict[str, str]]:
    """The body and headers of a form with (name, value) fields and (name, value, type) files."""
    boundary = "------------------------5d1f0a9c3b7e4f62"
    body = b""
    for name, value, *content_type in parts:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"'
        if content_type:
            head += f'; filename="upload"\r\nContent-Type: {content_type[0]}'
        body += f"{head}\r\n\r\n".encode() + value + b"\r\n"
    body += f"--{boundary}--\r\n".encode()
    return body, {"Content-Type": f"multipart/form-data; boundary={boundary}"}
