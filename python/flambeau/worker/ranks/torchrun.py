"""Start torchrun for a model."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any

from flambeau.files.model_files import read_model_config
from flambeau.worker.reader import Load

# As for any worker, the current folder is the model's and must not shadow these imports.
_CLEAN_PATH = "import sys; sys.path[:] = filter(None, sys.path); "
_RANK = _CLEAN_PATH + "from flambeau.worker.ranks.rank import main; main()"
# The model's dependencies may hold its torch.
_TORCHRUN = _CLEAN_PATH + "sys.path[:0] = {!r}; from torch.distributed.run import main; main()"


def start_torchrun(load: Load, parallel: dict[str, Any], address: str) -> subprocess.Popen[bytes]:
    """Start torchrun in our process group, so it dies with us. Its ranks connect to `address`."""
    settings = read_model_config(load.model_dir, load.manifest).get("torchrun")
    settings = settings if isinstance(settings, dict) else {}
    command = [
        *(sys.executable, "-u", "-c"),
        _TORCHRUN.format([load.python_path] if load.python_path else []),
        *_rendezvous(settings),
        f"--nproc-per-node={parallel['level']}",
        f"--rdzv-id={load.model_name}_{parallel['port']}",
        f"--log-dir={parallel['log_dir']}",
        "--max-restarts=0",  # The server restarts the whole worker, and knows what it was running.
        *("--no-python", sys.executable, "-u", "-c", _RANK, address),
    ]
    threads = str(settings.get("OMP_NUMBER_THREADS", 1))
    return subprocess.Popen(command, env={**os.environ, "OMP_NUM_THREADS": threads})


def _rendezvous(settings: dict[str, Any]) -> list[str]:
    nodes = str(settings.get("nnodes", 1))
    if nodes == "1":
        # No other machine has to find the rendezvous, so let it take any free port. A fixed port
        # would collide with the next worker's.
        return [
            "--nnodes=1",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]
    if not settings.get("rdzv-endpoint"):
        raise ValueError(f"torchrun has nnodes: {nodes}, so it needs an rdzv-endpoint")
    return [
        f"--nnodes={nodes}",
        f"--rdzv-backend={settings.get('rdzv-backend', 'c10d')}",
        f"--rdzv-endpoint={settings['rdzv-endpoint']}",
    ]
