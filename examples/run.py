"""Prepare the examples, serve them, and print commands to try. Arguments go to `flambeau serve`."""

from __future__ import annotations

import argparse
import http.client
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from prepare import HERE, prepare

STORE = HERE.parent / "build/examples"
CURL_OPTIONS = {
    "echo": ["-H", "Content-Type: text/plain", "-d", "Hello, Flambeau"],
    "resnet18": ["-T", os.path.relpath(HERE / "resnet18/cat.jpg")],
    "sentiment": ["-H", "Content-Type: text/plain", "-d", "A warm, funny film."],
}


def find_flambeau() -> str:
    folders = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    program = shutil.which("flambeau", path=folders)
    if program is None:
        sys.exit("There is no flambeau command here; run `make build` first.")
    return os.path.abspath(program)


def inference_address(arguments: list[str]) -> tuple[str, int]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    known, _ = parser.parse_known_args(arguments)
    return "127.0.0.1" if known.host == "0.0.0.0" else known.host, known.port


def is_ready(host: str, port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(host, port, timeout=2)) as connection:
            connection.request("GET", "/v2/health/ready")
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


def print_commands(archives: list[Path], host: str, port: int) -> None:
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = ["", "Ready. Try these in another terminal, and stop the server with Ctrl-C:", ""]
    for archive in archives:
        url = f"http://{address}/predictions/{archive.stem}"
        lines.append("  " + shlex.join(["curl", url, *CURL_OPTIONS[archive.stem]]))
    print("\n".join(lines), end="\n\n", flush=True)


def main() -> int:
    arguments = sys.argv[1:]
    program, address = find_flambeau(), inference_address(arguments)
    archives = prepare(STORE)
    # In its own group, so that Ctrl-C reaches it once, through us, and not a second time.
    server = subprocess.Popen(
        [program, "serve", *map(str, archives), *arguments], cwd=STORE, start_new_session=True
    )
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: server.terminate())
    try:
        while True:
            time.sleep(0.2)  # First, so that a server whose port is taken has exited by now.
            if server.poll() is not None:
                break
            if is_ready(*address):
                print_commands(archives, *address)
                break
        status = server.wait()
    finally:
        server.terminate()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:  # While preparing
        sys.exit(128 + signal.SIGINT)
