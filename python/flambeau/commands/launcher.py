"""Start and stop a server from Python, as a handler's integration tests do."""

from __future__ import annotations

import dataclasses
import json
import os
import queue
import shutil
import subprocess
import sysconfig
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable
from typing import Any

_STARTED_LINE = "Model server started."
_MANAGEMENT_LINE = "Management API bind to: "

# `start` replaces this with the address that the server prints.
_management_url = "http://127.0.0.1:8081"


@dataclasses.dataclass(frozen=True)
class Response:
    status_code: int
    text: str

    def json(self) -> Any:
        return json.loads(self.text)


def start(
    model_store: str | None = None,
    snapshot_file: str | None = None,
    no_config_snapshots: bool = False,
    plugin_folder: str | None = None,
    disable_token: bool = False,
    models: str | None = None,
    enable_model_api: bool = False,
) -> queue.Queue[str | None]:
    """Stop any running server and start a new one.

    Returns a queue that gets each line that the server prints from then on, and None when it exits.
    """
    global _management_url
    stop()
    command = [_program(), "--start", "--foreground"]
    for flag, value in (
        ("--model-store", model_store),
        ("--ts-config", snapshot_file),
        ("--no-config-snapshots", no_config_snapshots),
        ("--plugins-path", plugin_folder),
        ("--disable-token-auth", disable_token),
        ("--models", models),
        ("--enable-model-api", enable_model_api),
    ):
        if value:
            command += [flag] if value is True else [flag, str(value)]
    server = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    lines: queue.Queue[str | None] = queue.Queue()
    threading.Thread(target=_relay, args=(server, lines), daemon=True).start()

    output = ""
    for line in iter(lines.get, None):
        output += line
        if _MANAGEMENT_LINE in line:
            _management_url = line.partition(_MANAGEMENT_LINE)[2].strip()
        if _STARTED_LINE in line:
            return lines
    raise RuntimeError(f"The server did not start:\n{output}")


def stop(wait: bool = True) -> None:
    """Returns once the server has exited, whatever `wait` says."""
    subprocess.run([_program(), "--stop"], stdout=subprocess.DEVNULL, check=False)


def register_model(model_name: str, url: str) -> Response:
    """Register a model with one worker, and wait for it."""
    return register_model_with_params(
        {"model_name": model_name, "url": url, "initial_workers": 1, "synchronous": "true"}
    )


def register_model_with_params(params: Any) -> Response:
    """`params` is the query of `POST /models`, as a dict or as pairs."""
    url = f"{_management_url}/models?{urllib.parse.urlencode(params)}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, data=b"") as response:
            return Response(response.status, response.read().decode())
    except urllib.error.HTTPError as error:
        return Response(error.code, error.read().decode())


def _program() -> str:
    beside_python = os.path.join(sysconfig.get_path("scripts"), "torchserve")
    return shutil.which(beside_python) or "torchserve"


def _relay(server: subprocess.Popen[str], lines: queue.Queue[str | None]) -> None:
    with server:
        output: Iterable[str] = server.stdout or ()
        for line in output:
            print(line, end="")
            lines.put(line)
    lines.put(None)
