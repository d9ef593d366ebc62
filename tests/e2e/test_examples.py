"""The example models answer over HTTP with what PyTorch gives directly."""

import os
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ROOT, wait_until
from support.ports import HOST, is_listening
from support.processes import Process
from support.site import BIN_DIR
from support.tools import download_failed
from support.waiting import PATIENCE_S

STORE = ROOT / "build/examples"
CAT = ROOT / "examples/resnet18/cat.jpg"
TEXT = {"Content-Type": "text/plain"}
# Of very different lengths, so that a batch is mostly padding for some.
REVIEWS = {
    "Wonderful.": "POSITIVE",
    "Dull.": "NEGATIVE",
    "A warm, funny film that I would gladly see again.": "POSITIVE",
    "The plot makes no sense and the acting is even worse.": "NEGATIVE",
    "The café scenes are a delight, and the ending is perfect. " * 4: "POSITIVE",
    "Two hours of my life that I will never get back; a tedious mess. " * 3: "NEGATIVE",
}


def prepare(store, **env):
    command = [sys.executable, ROOT / "examples/prepare.py", store]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True)


def real_archives():
    output = prepare(STORE).stderr
    if "cannot download" in output:
        download_failed(output.strip())
    return [STORE / "resnet18.mar", STORE / "sentiment.mar"]


def classify_at_once(server, texts):
    with ThreadPoolExecutor(len(texts)) as pool:
        return list(pool.map(lambda t: server.predict("sentiment", t.encode(), TEXT).ok(), texts))


@pytest.fixture(scope="module")
def server(module_site):
    return module_site.serve(*real_archives(), "--disable-token-auth")


@pytest.fixture(scope="module")
def direct_sentiments():
    from transformers import pipeline

    classify = pipeline(
        "text-classification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        device="cpu",
    )
    return {text: classify(text)[0] for text in REVIEWS}


def test_the_cat_is_a_cat(server):
    import torch
    from huggingface_hub import hf_hub_download
    from PIL import Image
    from safetensors.torch import load_file
    from torchvision.models import ResNet18_Weights, resnet18

    model, recipe = resnet18().eval(), ResNet18_Weights.IMAGENET1K_V1
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    with torch.inference_mode(), Image.open(CAT) as image:
        scores, classes = model(recipe.transforms()(image)[None])[0].softmax(0).topk(5)
    labels = [recipe.meta["categories"][index] for index in classes]

    answer = server.predict("resnet18", CAT.read_bytes()).ok()
    assert list(answer) == labels
    assert list(answer.values()) == pytest.approx(scores.tolist(), abs=1e-3)
    assert labels[0] in ("tabby", "tiger cat", "Egyptian cat")


def test_what_is_not_an_image_is_a_400(server):
    assert server.predict("resnet18", CAT.read_bytes()[:2000]).error()[0] == 400


def test_sentiments_alone_and_in_batches(server, direct_sentiments):
    texts = list(REVIEWS) * 5
    answers = [server.predict("sentiment", text.encode()).ok() for text in REVIEWS]
    answers += classify_at_once(server, texts)
    for text, answer in zip([*REVIEWS, *texts], answers, strict=True):
        assert answer["label"] == REVIEWS[text]
        assert answer["score"] == pytest.approx(direct_sentiments[text]["score"], abs=1e-5)
    assert server.describe("sentiment")["batchSize"] == 8


def curl(*arguments):
    return subprocess.check_output(["curl", "-s", "--noproxy", HOST, *arguments], text=True)


def test_the_advertised_curl_options_work(server, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    options = runpy.run_path(str(ROOT / "examples/run.py"))["CURL_OPTIONS"]
    for model, expected in (("resnet18", "tabby"), ("sentiment", "POSITIVE")):
        assert expected in curl(f"{server.inference.url}/predictions/{model}", *options[model])


@pytest.fixture
def no_hub(tmp_path):
    """The environment of a machine with an empty cache, whose hub refuses connections."""
    with socket.socket() as refusing:
        refusing.bind((HOST, 0))
        endpoint = f"http://{HOST}:{refusing.getsockname()[1]}"
        yield {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(tmp_path / "cache"), "no_proxy": HOST}


def test_without_the_hub_echo_is_built_once(tmp_path, no_hub):
    first, second = (prepare(tmp_path / "store", **no_hub) for _ in range(2))
    (line,) = first.stderr.splitlines()
    assert line.startswith("Skipping resnet18 and sentiment")
    assert os.listdir(tmp_path / "store") == ["echo.mar"]
    assert ("echo.mar" in first.stdout, second.stdout) == (True, "")


def test_without_the_hub_run_serves_echo_until_it_is_stopped(site, no_hub):
    examples = shutil.copytree(ROOT / "examples", site.folder / "examples")  # With its own build/
    output = site.folder / "run.txt"
    command = [sys.executable, examples / "run.py", "--port", str(site.ports.inference)]
    folders = [str(BIN_DIR), os.path.dirname(sys.executable), os.environ["PATH"]]
    env = os.environ | no_hub | {"PATH": os.pathsep.join(folders)}
    with output.open("wb") as file:
        run = subprocess.Popen(command, env=env, stdout=file, stderr=subprocess.STDOUT)
    try:
        wait_until(lambda: "  curl " in output.read_text() or run.poll(), "the curl lines")
        lines = [line for line in output.read_text().splitlines() if line.startswith("  curl ")]
        assert len(lines) == 1, output.read_text()
        assert curl(*shlex.split(lines[0])[1:]) == "Hello, Flambeau"
        started = Process.of(run.pid).descendants()
    finally:
        run.terminate()
        status = run.wait(PATIENCE_S)
    assert status == 0, output.read_text()
    assert not is_listening(site.ports.inference)
    wait_until(lambda: not any(process.is_running() for process in started), "the workers to exit")
