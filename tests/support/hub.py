"""A loopback stand-in for the Hugging Face hub, which serves files by name and nothing else."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

from support.ports import HOST
from support.waiting import PATIENCE_S

COMMIT = "0123456789abcdef0123456789abcdef01234567"


class Hub:
    def __init__(self, repositories: Mapping[str, Mapping[str, bytes]]) -> None:
        self.repositories = dict(repositories)
        self.environment: dict[str, str] = {}  # Points a client here.
        self.downloads: list[str] = []  # Each as ORG/NAME/FILE.
        self.weights_may_flow = Event()
        self.weights_may_flow.set()
        self.is_down = False
        self.commit = COMMIT  # The one that `main` names. Every commit has the same files.
        self.asked: list[str] = []  # The file's name in each request.
        self.status_for: Callable[[str], int | None] = lambda name: None  # Fails a request.


@contextmanager
def serve_hub(repositories: Mapping[str, Mapping[str, bytes]], cache: Path) -> Iterator[Hub]:
    hub = Hub(repositories)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> None:
            if hub.is_down:
                return
            repository, _, rest = self.path.lstrip("/").partition("/resolve/")
            revision, _, name = rest.partition("/")
            hub.asked.append(name)
            if status := hub.status_for(name):
                self.send_error(status)
                return
            is_known = revision in ("main", COMMIT, hub.commit)
            files = hub.repositories.get(repository, {}) if is_known else {}
            body = files.get(name, b"")
            self.send_response(200 if name in files else 404)
            self.send_header("X-Repo-Commit", hub.commit if revision == "main" else revision)
            if files and name not in files:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET" and name in files:
                hub.downloads.append(f"{repository}/{name}")
                if name.endswith(".safetensors"):
                    hub.weights_may_flow.wait(2 * PATIENCE_S)
                with suppress(ConnectionError):
                    self.wfile.write(body)

        do_GET = do_HEAD

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        hub.environment = {
            "HF_ENDPOINT": f"http://{HOST}:{server.server_port}",
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": HOST,
            "no_proxy": HOST,
        }
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.weights_may_flow.set()
            server.shutdown()
