"""The real DeepSpeed, on the CPU. It is installed in a folder that only these workers see."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, wait_until
from support.manual import batching_example

pytestmark = pytest.mark.slow

# DeepSpeed, and those of its dependencies that the development environment lacks.
PACKAGES = ("deepspeed", "einops", "hjson", "msgpack", "ninja", "psutil", "py-cpuinfo")
HANDLER, CONFIG = batching_example("DeepSpeed")
LOADS = "model = AutoModelForCausalLM.from_pretrained(path)"
ON_META = "from transformers import AutoConfig\n" + HANDLER.replace(
    LOADS,
    'with torch.device("meta"): '
    "model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(path)).eval()",
)
LOAD_S = 600  # With several ranks, DeepSpeed compiles an extension.
PROMPTS = [[first, 7, first + 3] for first in range(3, 40, 5)]


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deepspeed")
    install = (ROOT / ".venv/bin/uv", "pip", "install", "--python", sys.executable)
    options = ("--no-deps", "--constraint", ROOT / "constraints.txt", "--target", folder)
    subprocess.run([*install, *options, *PACKAGES], check=True)
    return {
        "PYTHONPATH": str(folder),
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
    }


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """The folder of a tiny model, and its answers to the prompts."""
    import torch
    from transformers import OPTConfig, OPTForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "word_embed_proj_dim": 32, "ffn_dim": 64, "num_attention_heads": 4}
    config = OPTConfig(vocab_size=64, num_hidden_layers=2, init_std=0.5, **sizes)
    model = OPTForCausalLM(config).eval()
    folder = tmp_path_factory.mktemp("weights")
    model.save_pretrained(folder)
    answers = model(torch.tensor(PROMPTS)).logits[:, -1].argmax(-1).tolist()
    assert len(set(answers)) > 2
    return folder, answers


def add_model(site, folder, handler, ranks):
    config = {**CONFIG, "handler": {"model_path": str(folder)}, "maxRetryTimeoutInSec": 0}
    config["startupTimeout"] = LOAD_S
    if handler is ON_META:
        config["deepspeed"] = {**config["deepspeed"], "checkpoint": "checkpoints.json"}
    if ranks > 1:
        config |= {"parallelType": "tp", "torchrun": {"nproc-per-node": ranks}}
    settings = {"dtype": "float32", "tensor_parallel": {"tp_size": ranks}}
    site.add_model("m", handler, config=config, files={"ds-config.json": json.dumps(settings)})


@pytest.mark.parametrize(
    ("handler", "ranks"), [(HANDLER, 1), (ON_META, 2)], ids=["the example", "split, from meta"]
)
def test_a_model_answers_as_it_does_without_deepspeed(site, env, weights, handler, ranks):
    folder, answers = weights
    add_model(site, folder, handler, ranks)
    server = site.torchserve("--models", "m.mar", env=env, ready=False)
    wait_until(lambda: re.search("is ready|failed to load", server.output()), "the load", LOAD_S)
    as_json = {"Content-Type": "application/json"}
    assert [server.predict("m", json.dumps(p).encode(), as_json).ok() for p in PROMPTS] == answers
    for process in server.process.descendants():
        maps = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
        assert all(line.endswith("(deleted)") for line in maps if "/dev/shm/deepspeed" in line)


def test_a_model_that_would_get_no_weights_is_refused(site, env, weights):
    add_model(site, weights[0], ON_META, 1)
    reply = site.torchserve(env=env).management.post("/models?url=m.mar&initial_workers=1")
    assert "DeepSpeed would not load its weights" in reply.json()["detail"]
