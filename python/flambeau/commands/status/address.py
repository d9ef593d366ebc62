"""Where a server's management port is."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

_FORMS = "write http://HOST:PORT, https://HOST:PORT or unix:/PATH"


@dataclass(frozen=True)
class Address:
    text: str
    host: str = "localhost"
    port: int | None = None
    tls: bool = False
    prefix: str = ""  # The path under which a proxy serves the management port.
    socket_path: str | None = None

    @property
    def is_local(self) -> bool:
        try:
            ip = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host == "localhost"
        return ip.is_loopback or ip.is_unspecified


def parse_address(text: str) -> Address:
    """Accepts a URL, unix:/PATH, HOST:PORT or the dashboard's URL.

    Raises ValueError, worded for the user.
    """
    if text.lower().startswith("unix:"):
        if text.lower() == "unix:":
            raise ValueError(f"the socket has no path; {_FORMS}")
        return Address(text, socket_path=text[len("unix:") :])
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        host, port = url.hostname or "", url.port
        host.encode("idna")
    except ValueError as error:
        raise ValueError(f"{error}; {_FORMS}") from None
    if url.username is not None:
        raise ValueError("a URL cannot hold a user or a key; set FLAMBEAU_MANAGEMENT_KEY")
    # A bare number would be taken for an IPv4 address.
    is_host = host and host.isprintable() and " " not in host and not host.isdigit()
    if url.scheme not in ("http", "https") or not is_host:
        raise ValueError(f"{text!r} is not an address; {_FORMS}")
    prefix = quote(url.path.rstrip("/").removesuffix("/ui"), safe="/%:@")
    return Address(
        f"{url.scheme}://{url.netloc}{prefix}", host, port, url.scheme == "https", prefix
    )
