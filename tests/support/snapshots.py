"""One set of management changes, to be saved by either server and restored by either."""

from pathlib import Path

from support import handlers
from support.server import Server
from support.site import Argument, Environment, Site

_FIELDS = (
    "modelVersion",
    "minWorkers",
    "maxWorkers",
    "batchSize",
    "maxBatchDelay",
    "responseTimeout",
)
# The values of _FIELDS for each path below /models.
CHANGED_STATE = {
    "echo": ("1.0", 1, 3, 4, 7, 33),
    "echo/1.0": ("1.0", 1, 3, 4, 7, 33),
    "mirror": ("2.0", 1, 1, 1, 100, 120),
    "mirror/1.0": ("1.0", 0, 0, 1, 100, 120),
    "mirror/2.0": ("2.0", 1, 1, 1, 100, 120),
}


def add_archives(site: Site) -> None:
    site.add_model("echo", handlers.ECHO)
    site.add_model("mirror-1", handlers.MIRROR, name="mirror")
    site.add_model("mirror-2", handlers.MIRROR, name="mirror", version="2.0")


def restart(
    site: Site, *arguments: Argument, env: Environment | None = None, ready: bool = True
) -> Server:
    """Start with snapshots on, and with no file named unless `arguments` name one."""
    return site.start("torchserve", "--start", "--foreground", *arguments, env=env, ready=ready)


def snapshots(site: Site) -> list[Path]:
    return sorted((site.folder / "logs/config").glob("*.cfg"))


def change_state(server: Server) -> None:
    management = server.management
    management.post("/models?url=echo.mar&batch_size=4&max_batch_delay=7&response_timeout=33").ok()
    management.post("/models?url=mirror-1.mar&initial_workers=0").ok()
    management.post("/models?url=mirror-2.mar").ok()
    management.post("/models?url=echo.mar&model_name=gone&initial_workers=0").ok()
    management.put("/models/echo?min_worker=1&max_worker=3&synchronous=true").ok()
    management.delete("/models/gone").ok()
    management.put("/models/mirror/2.0/set-default").ok()


def read_state(server: Server) -> dict[str, tuple[object, ...]]:
    paths = server.model_names()
    for name in server.model_names():
        versions = server.management.get(f"/models/{name}/all").ok()
        paths += [f"{name}/{version['modelVersion']}" for version in versions]
    return {path: tuple(server.describe(path)[field] for field in _FIELDS) for path in paths}
