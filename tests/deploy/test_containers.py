"""The `server` image's entry point, run as Docker and Kubernetes run it."""

import json
import re
from dataclasses import replace
from fnmatch import fnmatch

import pytest

from support import ROOT, handlers, wait_until
from support.container import run_container
from support.container_image import CPU, CUDA, read_image

HOME = "/home/model-server"
SERVER = read_image()

SURROUNDINGS = """
import os, subprocess

def is_writable(folder):
    try:
        os.makedirs(folder, exist_ok=True)
        open(os.path.join(folder, "probe"), "w").close()
    except OSError:
        return False
    return True

def handle(data, context):
    if data is None:
        return None
    orphan = subprocess.check_output(["sh", "-c", "true & echo $!"], text=True).strip()
    folders = ["/", "/tmp", "/home/model-server", "/home/model-server/model-store", "/home/venv"]
    return [{"uid": os.getuid(), "orphan": orphan, "writable": list(filter(is_writable, folders))}]
"""

CACHES = """
import os, tempfile
import torch.hub
from huggingface_hub import constants
from flambeau.files.cache import cache_folder

def handle(data, context):
    if data is None:
        return None
    folders = [torch.hub.get_dir(), constants.HF_HUB_CACHE, str(cache_folder("translation"))]
    for folder in folders:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    return [folders]
"""


def run(site, *arguments, image=SERVER, **options):
    return run_container(
        site, image, arguments, mounts={f"{HOME}/model-store": site.store}, **options
    )


@pytest.fixture
def gate(site):
    gate = site.gate()
    site.add_model("gated", handlers.GATED, config={**gate.config, "minWorkers": 1})
    return gate


def test_the_two_dockerfiles_differ_only_at_the_top():
    cpu, cuda = (path.read_text().split("# From here on")[1] for path in (CPU, CUDA))
    assert cpu == cuda
    assert read_image("server") == SERVER
    for target in ("server", "kserve", "sagemaker"):
        assert read_image(target).user == "1000:1000"


def test_the_build_context_has_what_the_build_takes():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    kept = [line[1:] for line in lines if line.startswith("!")]
    sources = [str(path.relative_to(ROOT)) for path in SERVER.files.values()]
    sources += re.findall(r"type=bind,source=([^,]+)", CPU.read_text())
    assert len(sources) == 4
    for source in sources:
        path = "dist/flambeau-1.whl" if source == "dist" else source
        assert any(fnmatch(path, pattern) for pattern in kept), source


def test_without_arguments_it_opens_torchserves_ports(site):
    with run(site) as container:
        container.wait_until_ready()
        assert SERVER.ports == (8080, 8081, 8082, 7070, 7071)
        assert all(map(container.network.is_listening, SERVER.ports))
        management = container.network.client(8081)
        assert management.get("/models").ok() == {"models": []}
        assert management.post("/models?url=any.mar").status == 405
        container.terminate()
        assert container.wait() == 0
        assert "[ERROR]" not in container.output()


def test_serve_on_a_read_only_root(site, gate):
    site.add_model("surroundings", SURROUNDINGS, config={"minWorkers": 1})
    with run(site, "serve", "--models", "all") as container:
        container.wait_until_ready()
        client = container.network.client(8080)
        seen = client.post("/predictions/surroundings").ok()
        assert (seen["uid"], seen["writable"]) == (1000, ["/tmp"])
        processes = f"/proc/{container.processes()[0].pid}/root/proc"
        wait_until(lambda: not (ROOT / processes / seen["orphan"]).exists(), "the orphan's end")

        reply = container.check_stop(gate, client.begin("POST", "/predictions/gated", b"last"))
        assert reply.text == "last"
        assert '"POST /predictions/gated HTTP/1.1" 200' in container.output()
        assert list(container.temp.rglob("*.log")) == []
        assert list(container.temp.glob("logs/config/*-shutdown.cfg")) != []


@pytest.mark.parametrize("split", [True, False], ids=["words", "one-argument"])
def test_torchserve_start_stays_in_the_foreground(site, gate, split):
    line = "torchserve --start --model-store model-store --models gated.mar"
    with run(site, *(line.split() if split else [line])) as container:
        container.wait_until_ready()
        keys = json.loads((container.temp / "model-server/key_file.json").read_text())
        client = container.network.client(8080)
        assert client.post("/predictions/gated").status == 400
        client = client.with_key(keys["inference"]["key"])
        container.check_stop(gate, client.begin("POST", "/predictions/gated", b"last"))


@pytest.mark.parametrize("way", ["variables", "flag", "joined-flag", "file-variable"])
def test_serve_asks_for_keys_that_it_is_given(site, way):
    keys = site.folder / "keys.json"
    keys.write_text(json.dumps({"inference": {"key": "i" * 20}, "management": {"key": "m" * 20}}))
    usual = SERVER.files[f"{HOME}/config.properties"].read_text()
    keyed, varied = site.folder / "keyed.properties", site.folder / "varied.properties"
    keyed.write_text(f"token_key_file={keys}\n{usual}", encoding="utf-8-sig", newline="\r\n")
    varied.write_text(f"enable_envvars_config=true\n{usual}")
    flags, env = {
        "variables": (
            [],
            {"FLAMBEAU_INFERENCE_KEY": "i" * 20, "FLAMBEAU_MANAGEMENT_KEY": "m" * 20},
        ),
        "flag": (["--ts-config", str(keyed)], {}),
        "joined-flag": ([f"--ts-config={keyed}"], {}),
        "file-variable": ([], {"TS_CONFIG_FILE": str(varied), "TS_TOKEN_KEY_FILE": str(keys)}),
    }[way]
    with run(site, "serve", *flags, env=env) as container:
        container.wait_until_ready()
        management = container.network.client(8081)
        assert management.get("/models").status == 400
        assert management.with_key("m" * 20).get("/models").status == 200


def test_a_failed_start_ends_the_container(site):
    with run(site, "torchserve", "--start", "--model-store", "absent") as container:
        assert container.wait() == 1
        assert "--model-store directory not found: absent" in container.output()


def test_a_pod_with_its_own_command_can_write_every_cache(site):
    site.add_model("caches", CACHES)
    image = replace(read_image("server", CUDA), entrypoint=("flambeau", "serve"))
    flags = ("--host", "0.0.0.0", "--disable-token-auth", "model-store/caches.mar")
    with run(site, *flags, image=image) as container:
        container.wait_until_ready()
        folders = container.network.client(8080).post("/predictions/caches").ok()
        assert [folder.split("/")[1] for folder in folders] == ["tmp"] * 3
        container.terminate()
        assert container.wait() == 0
        assert (container.temp / "logs/access_log.log").read_text()
