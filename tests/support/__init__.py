"""Start real servers in private folders and talk to them. The benchmark uses this too.

def test_echo(site):
    site.add_model("echo", handlers.ECHO)
    server = site.torchserve("--models", "echo.mar")
    assert server.predict("echo", b"hello").body == b"hello"
"""

from support import handlers
from support.archives import write_archive
from support.client import Client, Reply, multipart
from support.gate import Gate
from support.raw import RawConnection
from support.server import Server
from support.site import ORACLE_BIN_DIR, ROOT, Site
from support.waiting import wait_until

__all__ = [
    "ORACLE_BIN_DIR",
    "ROOT",
    "Client",
    "Gate",
    "RawConnection",
    "Reply",
    "Server",
    "Site",
    "handlers",
    "multipart",
    "wait_until",
    "write_archive",
]
