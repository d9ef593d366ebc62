"""The server's end of the worker protocol, written from the document and not from the worker."""

import fcntl
import itertools
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import textwrap
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

LOAD, BATCH, LOADED, LOAD_FAILED, RESULTS, BATCH_FAILED, METRICS = range(1, 8)
CHUNKS, CANCEL, SELECT, THREADS = range(8, 12)
ON_CPU = 16
PREDICT, EXPLAIN, DESCRIBE = range(3)
ANSWERED, FAILED, CHUNK, LAST_CHUNK = range(4)
PYTHON_DIR = Path(__file__).resolve().parents[2] / "python"
PATIENCE_S = 90

# The server's own command, after a prelude that moves our two descriptors to 3 and 4.
_PROGRAM = (
    "import os; os.dup2({0}, 3); os.dup2({1}, 4); os.close({0}); os.close({1}); "
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from flambeau.worker.main import main; main()"
)
_item_ids = itertools.count(2**40)


@dataclass
class Request:
    body: bytes = b""
    content_type: str = ""
    headers: list[tuple[str, str]] = field(default_factory=list)
    parameters: list[tuple[str, str, bytes]] | None = None  # In place of the body
    operation: int = PREDICT
    item_id: int = field(default_factory=lambda: next(_item_ids))
    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def next_step(self) -> "Request":
        """This request as continuous mode sends it again."""
        return replace(self, parameters=[])

    def encode(self) -> bytes:
        block = "".join(f"{name}\0{value}\0" for name, value in self.headers).encode()
        parameters = self.parameters
        if parameters is None:
            parameters = [("body", self.content_type, self.body)]
        data = struct.pack("<Q36s", self.item_id, self.request_id.encode())
        data += struct.pack("<III", self.operation, len(block), len(parameters))
        data += block
        for name, content_type, value in parameters:
            fields = (name.encode(), content_type.encode(), value)
            data += struct.pack("<III", *map(len, fields)) + b"".join(fields)
        return data


@dataclass
class Result:
    item_id: int
    status: int
    outcome: int
    format: int
    reason: str
    headers: dict[str, str]
    body: bytes

    @property
    def failed(self) -> bool:
        return self.outcome == FAILED

    def json(self):
        assert not self.failed, self
        return json.loads(self.body)


def frame(kind: int, payload: bytes, count: int = 0) -> bytes:
    return struct.pack("<QII", len(payload), kind, count) + payload


def batch_frame(*requests: Request) -> bytes:
    return frame(BATCH, b"".join(request.encode() for request in requests), len(requests))


def _parse_results(payload: bytes, count: int) -> list[Result]:
    results, offset = [], 0
    for _ in range(count):
        item_id, status, outcome, form, *sizes = struct.unpack_from("<QHBBIII", payload, offset)
        edges = list(itertools.accumulate(sizes, initial=offset + 24))
        reason, block, body = (payload[a:b] for a, b in itertools.pairwise(edges))
        offset = edges[-1]
        fields = block.decode().split("\0")[:-1]
        headers = dict(zip(fields[::2], fields[1::2], strict=True))
        results.append(Result(item_id, status, outcome, form, reason.decode(), headers, body))
    assert offset == len(payload)
    return results


class Worker:
    """A real worker process for a model made of `files`, which has been sent `LOAD`."""

    _program = _PROGRAM

    def __init__(self, folder: Path, files: dict, env: dict | None = None, **load) -> None:
        self.model_dir = folder / "model"
        self.model_dir.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            path = self.model_dir / name
            path.parent.mkdir(parents=True, exist_ok=True)
            is_text = isinstance(content, str)
            path.write_bytes(textwrap.dedent(content).encode() if is_text else content)
        self.metrics: list[dict] = []
        self.handler_ns = 0
        self._folder = folder
        self._spawn({**os.environ, "PYTHONPATH": str(PYTHON_DIR), **(env or {})})
        manifest = self.model_dir / "MAR-INF/MANIFEST.json"
        load = {
            "manifest": json.loads(manifest.read_bytes()) if manifest.exists() else None,
            "model_name": "m",
            "model_dir": str(self.model_dir),
            "handler": "handler.py",
            "batch_size": 4,
            "gpu": None,
            "limit_max_image_pixels": True,
            "max_response_size": 6553500,
            "model_metrics": [],
            "mode": "default",
            "python_path": None,
            "parallel": None,
            **load,
        }
        self.socket.sendall(frame(LOAD, json.dumps(load).encode()))

    def _spawn(self, env: dict) -> None:
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(PATIENCE_S)
        self._stream = self.socket.makefile("rb")
        # TEST_WORKER_PYTHON tries the worker on another version of Python.
        python = os.environ.get("TEST_WORKER_PYTHON", sys.executable)
        with (
            theirs,
            open(os.devnull) as lifeline,
            (self._folder / "stdout").open("wb") as stdout,
            (self._folder / "stderr").open("wb") as stderr,
        ):
            fds = [fcntl.fcntl(file, fcntl.F_DUPFD, 10) for file in (theirs, lifeline)]
            self.process = subprocess.Popen(
                [python, "-u", "-c", self._program.format(*fds), "label"],
                cwd=self.model_dir,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=fds,
                start_new_session=True,
            )
        for fd in fds:
            os.close(fd)

    def stdout(self) -> str:
        return (self._folder / "stdout").read_text()

    def stderr(self) -> str:
        return (self._folder / "stderr").read_text()

    def read_frame(self) -> tuple[int, int, bytes]:
        head = self._stream.read(16)
        assert head, f"the worker hung up:\n{self.stderr()}"
        size, kind, count = struct.unpack("<QII", head)
        assert kind in (RESULTS, CHUNKS) or size <= 2**20
        return kind, count, self._stream.read(size)

    def expect(self, wanted: int) -> tuple[int, bytes]:
        """Read up to a frame of this kind, collecting any metrics on the way."""
        while True:
            kind, count, payload = self.read_frame()
            if kind != METRICS:
                assert kind == wanted, f"{payload[:500]}\n{self.stderr()}"
                return count, payload
            self.metrics += json.loads(payload)

    def loaded(self) -> "Worker":
        assert self.expect(LOADED) == (0, b"")
        return self

    def load_failure(self) -> dict:
        failure = json.loads(self.expect(LOAD_FAILED)[1])
        assert self.process.wait(PATIENCE_S) == 1
        return failure

    def read_results(self) -> list[Result]:
        count, payload = self.expect(RESULTS)
        (self.handler_ns,) = struct.unpack_from("<Q", payload)
        return _parse_results(payload[8:], count)

    def read_chunks(self) -> list[Result]:
        count, payload = self.expect(CHUNKS)
        return _parse_results(payload, count)

    def read_select(self) -> int:
        return self.expect(SELECT)[0]

    def skip_chunks(self) -> list[Result]:
        """Read the results that come after any number of chunks."""
        while (frame := self.read_frame())[0] != RESULTS:
            assert frame[0] in (CHUNKS, SELECT, METRICS), f"{frame}\n{self.stderr()}"
        return _parse_results(frame[2][8:], frame[1])

    def cancel(self, *requests: Request) -> None:
        ids = b"".join(struct.pack("<Q", request.item_id) for request in requests)
        self.socket.sendall(frame(CANCEL, ids, len(requests)))

    def send(self, *requests: Request) -> None:
        self.socket.sendall(batch_frame(*requests))

    def batch(self, *requests: Request) -> list[Result]:
        self.send(*requests)
        results = self.read_results()
        assert [result.item_id for result in results] == [item.item_id for item in requests]
        return results

    def predict(self, *args, **kwargs) -> Result:
        return self.batch(Request(*args, **kwargs))[0]

    def batch_failure(self, *requests: Request) -> dict:
        self.send(*requests)
        return json.loads(self.expect(BATCH_FAILED)[1])

    def close(self) -> None:
        if self.process.returncode is None:  # Once it is reaped, its id may be another's.
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self._stream.close()
        self.socket.close()


class OnnxWorker(Worker):
    """`flambeau-onnx`, for the `model.onnx` among `files`."""

    PATH = Path(os.environ.get("FLAMBEAU_BIN_DIR") or Path(sys.executable).parent, "flambeau-onnx")
    _program = (
        "import os, sys; os.dup2({0}, 3); os.dup2({1}, 4); os.close({0}); os.close({1}); "
        "os.execv(os.environ['ONNX_WORKER'], ['flambeau-onnx', sys.argv[1]])"
    )

    def __init__(self, folder: Path, files: dict, env: dict | None = None, **load) -> None:
        manifest = json.dumps({"model": {"serializedFile": "model.onnx"}})
        super().__init__(
            folder,
            {"MAR-INF/MANIFEST.json": manifest, **files},
            {"ONNX_WORKER": str(self.PATH.resolve()), **(env or {})},
            **{"handler": "flambeau.onnx", "python": sys.executable, "threads": 1, **load},
        )

    def share_threads(self, count: int) -> None:
        self.socket.sendall(frame(THREADS, b"", count))

    def children(self) -> list[str]:
        pid = self.process.pid
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
