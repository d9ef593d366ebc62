"""The `sagemaker` image, run as `docker run IMAGE serve` with SageMaker's folders and variables."""

import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, handlers, multipart, write_archive
from support.container import run_container, write_files
from support.container_image import read_image
from support.wheels import wheel

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:FutureWarning")

IMAGE = read_image("sagemaker")
JSON = {"Content-Type": "application/json"}
ONE_WORKER = {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}

MIRROR = """
import json, os
from flambeau.errors import PredictionException
from sibling import GREETING

class BaseInferenceToolkitError(Exception):
    status_code, message = 422, "The toolkit's kind"

def model_fn(model_dir):
    return model_dir

def input_fn(body, content_type, context):
    if body == "secret":
        raise ValueError(body)
    if body == "ours":
        raise PredictionException("Our kind", 429)
    if body == "theirs":
        raise BaseInferenceToolkitError()
    return {
        "body": body if isinstance(body, str) else list(body),
        "type": content_type,
        "attributes": context.get_request_header(0, "X-Amzn-SageMaker-Custom-Attributes"),
    }

def predict_fn(data, model):
    return {**data, "model": model, "greeting": GREETING}

def output_fn(prediction, accept):
    return json.dumps({**prediction, "accept": accept})
"""
MIRROR_FILES = {"code/inference.py": MIRROR, "code/sibling.py": "GREETING = 'hello'"}

GATED = """
import json, os, socket

def hold(text):
    with socket.socket(socket.AF_UNIX) as gate:
        gate.connect(os.environ["GATE"])
        gate.sendall(json.dumps([[text], os.getpid()]).encode() + b"\\n")
        gate.recv(1)
    return text

def pre_model_fn(model_dir):
    hold("before")

def model_fn(model_dir, context):
    return hold(f"loading {context.model_name} in {model_dir}")

def model_warmup_fn(model_dir, model):
    hold("warming")

def transform_fn(model, body, content_type, accept):
    return hold(body.decode()), "text/plain"
"""

PLAIN = """
def model_fn(model_dir):
    return None

def transform_fn(model, body, content_type, accept):
    return "plain"
"""


def run_single(site, files, **env):
    folder = write_files(site.folder / "model", files)
    return run_container(site, IMAGE, ["serve"], env=env, mounts={"/opt/ml/model": folder})


def unpacked(archive, prefix=""):
    with zipfile.ZipFile(archive) as contents:
        return {prefix + name: contents.read(name) for name in contents.namelist()}


def npy(array, **options):
    data = io.BytesIO()
    np.save(data, array, **options)
    return data.getvalue()


class Endpoint:
    """A multi-model endpoint, as SageMaker itself uses it."""

    def __init__(self, container, folder):
        self.container = container
        self.client = container.network.client(8080)
        self._folder = folder

    def load(self, name, files):
        write_files(self._folder / name / "model", files)
        return self.load_from(name, f"/opt/ml/models/{name}/model")

    def load_from(self, name, url):
        body = json.dumps({"model_name": name, "url": url}).encode()
        return self.client.post("/models", body, JSON)

    def invoke(self, name, body=b"", headers=None):
        return self.client.post(f"/models/{name}/invoke", body, headers)


@pytest.fixture(scope="module")
def endpoint(module_site):
    folder = write_files(module_site.folder / "models", {})
    env = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_PROGRAM": ""}
    mounts = {"/opt/ml/models": folder}
    with run_container(module_site, IMAGE, ["serve"], env=env, mounts=mounts) as container:
        container.wait_until_ready(path="/ping")
        yield Endpoint(container, folder)
        container.terminate()
        assert container.wait() == 0


@pytest.fixture(scope="module")
def mirror(endpoint):
    endpoint.load("mirror", MIRROR_FILES).ok()
    return lambda body, headers=None: endpoint.invoke("mirror", body, headers)


@pytest.fixture(scope="module")
def doubler(endpoint):
    """A TorchScript file with no script beside it."""
    import torch

    from flambeau.loading.torch_compat import restore_torchscript

    restore_torchscript(torch)
    layer = torch.nn.Linear(2, 2, bias=False)
    layer.weight.data = 2 * torch.eye(2)
    weights = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.nn.Sequential(layer, torch.nn.Dropout())), weights)
    # macOS's tar adds the second file.
    endpoint.load("doubler", {"weights.pth": weights.getvalue(), "._weights.pth": "x"}).ok()
    return lambda body, kind, accept="*/*": endpoint.invoke(
        "doubler", body, {"Content-Type": kind, "Accept": accept}
    )


def test_the_image_has_sagemakers_labels():
    prefix = "com.amazonaws.sagemaker.capabilities"
    assert IMAGE.labels == {
        f"{prefix}.accept-bind-to-port": "true",
        f"{prefix}.multi-models": "true",
    }


def test_ping_means_ready_and_sigterm_drains(site):
    gate = site.gate()
    env = {"SAGEMAKER_BIND_TO_PORT": "9100", "SAGEMAKER_PROGRAM": "serving/hooks.py", **ONE_WORKER}
    files = {"code/serving/hooks.py": GATED}
    with run_single(site, files, GATE=gate.config["gate"], **env) as container:
        client = container.network.client(9100)
        assert gate.pass_batch() == ["before"]
        assert gate.pass_batch() == ["loading model in /opt/ml/model"]
        warming = gate.next_batch()
        container.wait_for_output("Model server started.")
        assert client.get("/ping").status == 503
        warming.release()
        container.wait_until_ready(9100, "/ping")

        sockets = Path(f"/proc/{container.processes()[0].pid}/net/tcp").read_text()
        assert re.findall(r": (\w+:\w+) \S+ 0A ", sockets) == [f"00000000:{9100:04X}"]
        assert client.get("/models").status == 404
        reply = container.check_stop(gate, client.begin("POST", "/invocations", b"last"))
        assert (reply.text, reply.headers["content-type"]) == ("last", "text/plain")
        assert list(container.temp.rglob("*.log")) == []


def test_sigterm_before_the_server_exists_is_not_lost(site):
    gate = site.gate()
    pause = write_files(site.folder / "pause", {"sitecustomize.py": f"{GATED}\nhold('starting')"})
    env = {"GATE": gate.config["gate"], "PYTHONPATH": str(pause)}
    with run_single(site, {"code/inference.py": PLAIN}, **env) as container:
        launcher = gate.next_batch()
        assert launcher.pid == 1
        container.terminate()
        launcher.release()
        assert container.wait() == 0


def test_a_batch_transform_job_with_batches(site):
    env = {
        "SAGEMAKER_BATCH": "true",
        "SAGEMAKER_MAX_PAYLOAD_IN_MB": "1",
        "SAGEMAKER_MAX_CONCURRENT_TRANSFORMS": "3",
        "SAGEMAKER_TS_BATCH_SIZE": "3",
        "SAGEMAKER_TS_MAX_BATCH_DELAY": "600000",
        "SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT": "application/jsonlines",
        "SAGEMAKER_CONTAINER_LOG_LEVEL": "30",
    }
    with run_single(site, MIRROR_FILES, **env) as container:
        container.wait_until_ready(path="/ping")
        client = container.network.client(8080)
        assert client.get("/execution-parameters").ok() == {
            "MaxConcurrentTransforms": 3,
            "BatchStrategy": "MULTI_RECORD",
            "MaxPayloadInMB": 1,
        }
        assert client.post("/invocations", None, {"Content-Length": str(2**20 + 1)}).status == 413

        def begin(text, **headers):
            headers |= {**JSON, "X-Amzn-SageMaker-Custom-Attributes": text}
            return client.begin("POST", "/invocations", text.encode(), headers)

        batch = [begin("first", Accept="text/csv"), begin("secret"), begin("third", Accept="*/*")]
        first, failed, third = (request.result() for request in batch)
        assert failed.status == 500
        for reply, text, kind in (
            (first, "first", "text/csv"),
            (third, "third", "application/jsonlines"),
        ):
            seen = reply.ok()
            assert (seen["body"], seen["attributes"], seen["accept"]) == (text, text, kind)
            assert reply.headers["content-type"] == kind
        container.wait_for_output("ValueError: secret")
        assert "[INFO ]" not in container.output()


def test_the_timeout_ends_a_stuck_request(site):
    script = PLAIN.replace('return "plain"', "__import__('signal').pause()")
    env = {"SAGEMAKER_MODEL_SERVER_TIMEOUT": "1", **ONE_WORKER}
    with run_single(site, {"code/inference.py": script}, **env) as container:
        container.wait_until_ready(path="/ping")
        reply = container.network.client(8080).post("/invocations")
        assert reply.status == 500
        assert "responseTimeout allows (1 s)" in reply.json()["detail"]


@pytest.mark.parametrize("layout", ["manifest", "folder", "archive"])
def test_a_torchserve_model_keeps_its_handler(site, layout):
    handler = "def handle(data, context): return data and [context.system_properties['batch_size']]"
    archive = write_archive(site.folder / "old.mar", handler, version="2.5")
    files = {"old.mar": archive.read_bytes()}
    if layout != "archive":
        files = unpacked(archive, "old/" if layout == "folder" else "")
    with run_single(site, files, SAGEMAKER_TS_BATCH_SIZE="7") as container:
        container.wait_until_ready(path="/ping")
        assert container.network.client(8080).post("/invocations").ok() == 7


@pytest.mark.parametrize(
    ("files", "env", "complaint"),
    [
        ({}, {}, "/opt/ml/model is empty"),
        (MIRROR_FILES, {"SAGEMAKER_BIND_TO_PORT": "80a"}, "SAGEMAKER_BIND_TO_PORT is '80a'"),
        (MIRROR_FILES, {"SAGEMAKER_TS_BATCH_SIZE": "0"}, "must be a whole number from 1 to"),
    ],
)
def test_a_bad_start_is_explained(site, files, env, complaint):
    with run_single(site, files, **env) as container:
        assert container.wait() == 1
        assert complaint in container.output()


@pytest.mark.parametrize("name", ["typo.py", "../typo.py"])
def test_a_named_script_must_exist(site, name):
    with run_single(site, MIRROR_FILES, SAGEMAKER_PROGRAM=name, **ONE_WORKER) as container:
        container.wait_for_output(f"SAGEMAKER_PROGRAM names {name}, which is not in /opt/ml/model/")
        assert container.network.client(8080).get("/ping").status == 503


def test_training_is_refused(site):
    with run_container(site, IMAGE, ["train"]) as container:
        assert container.wait() == 2
        assert "usage: flambeau sagemaker serve" in container.output()


def test_models_are_loaded_described_and_unloaded(endpoint):
    client = endpoint.client
    entry = {"modelName": "0f1e2d", "modelUrl": "/opt/ml/models/0f1e2d/model"}
    assert endpoint.load("0f1e2d", {"code/inference.py": PLAIN}).status == 200
    assert endpoint.load("0f1e2d", {}).status == 409
    assert entry in client.get("/models").ok()["models"]
    assert entry.items() <= client.get("/models/0f1e2d").ok().items()
    assert endpoint.invoke("0f1e2d").text == "plain"
    assert client.delete("/models/0f1e2d").status == 200
    assert client.get("/models/0f1e2d").status == endpoint.invoke("0f1e2d").status == 404


def test_only_sagemakers_folder_holds_models(endpoint):
    assert "allowed" in endpoint.load_from("outside", "/tmp").text
    absent = endpoint.load_from("absent", "/opt/ml/models/absent/model")
    assert absent.error()[::2] == (404, "Model not found at: /opt/ml/models/absent/model")
    assert absent.json()["detail"] == "it is not a folder that user 1000 can reach"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("application/json", "é=%"),
        ("text/csv", "é=%"),
        ("application/json; charset=utf-8", list("é=%".encode())),
        ("text/plain", list("é=%".encode())),
        ("application/x-www-form-urlencoded", list("é=%".encode())),
        (None, list("é=%".encode())),
    ],
)
def test_hooks_get_the_body_as_the_toolkit_gives_it(mirror, kind, expected):
    reply = mirror("é=%".encode(), {"Content-Type": kind} if kind else {})
    assert reply.headers["content-type"] == "application/json"
    assert reply.ok() == {
        "body": expected,
        "type": kind,
        "attributes": None,
        "model": "/opt/ml/models/mirror/model",
        "greeting": "hello",
        "accept": "application/json",
    }


def test_only_a_torchserve_handler_has_its_forms_parsed(module_site, endpoint, mirror):
    body, headers = multipart(("photo", b"\xff\x00", "image/png"))
    assert bytes(mirror(body, headers).ok()["body"]) == body
    archive = write_archive(module_site.folder / "packed.mar", handlers.MIRROR)
    endpoint.load("packed", unpacked(archive)).ok()
    seen = endpoint.invoke("packed", body, headers).ok()
    assert seen["parameters"] == {"photo": {"bytes": "\xff\x00"}}


def test_a_hooks_exception_fails_its_request(mirror):
    failed = mirror(b"secret", JSON)
    assert failed.status == 500
    assert "ValueError" in failed.json()["detail"]
    assert "secret" not in failed.text
    assert mirror(b"ours", JSON).error()[::2] == (429, "Our kind")
    assert mirror(b"theirs", JSON).error()[::2] == (422, "The toolkit's kind")
    assert mirror(b"\xff", JSON).error()[::2] == (400, "A body of application/json must be UTF-8")


@pytest.mark.parametrize(
    ("name", "script", "status", "complaint"),
    [
        ("both", PLAIN + "def input_fn(a, b): pass", 500, "transform_fn replaces input_fn"),
        ("arity", "def model_fn(): pass", 500, "model_fn() must take model_dir"),
        ("lacking", "import absent_package", 500, "absent_package"),
        ("greedy", PLAIN.replace("return None", "raise MemoryError"), 507, "MemoryError"),
    ],
)
def test_a_bad_script_fails_its_load(endpoint, name, script, status, complaint):
    reply = endpoint.load(name, {"code/inference.py": script})
    assert reply.status == status
    assert complaint in reply.json()["detail"]
    assert endpoint.client.get("/ping").status == 200


def test_requirements_add_to_the_images_packages(endpoint):
    wheels = wheel("bundled", {"bundled.py": "WORD = 'installed'"})
    wheels |= wheel("numpy", {"numpy.py": "__version__ = 'upgraded'"}, version="999")
    files = {
        "code/inference.py": "import bundled, numpy\n"
        + PLAIN.replace('"plain"', "[bundled.WORD, numpy.__version__]"),
        "code/requirements.txt": "--no-index\n--find-links .\nnumpy\nbundled\n",
        **{f"code/{name}": contents for name, contents in wheels.items()},
    }
    endpoint.load("needy", files).ok()
    assert endpoint.invoke("needy").ok() == ["installed", np.__version__]


def test_the_default_hooks_read_and_write_three_formats(doubler):
    assert doubler(b"[[1, 2]]", "application/json; charset=utf-8").ok() == [[2, 4]]
    reply = doubler(b"\xef\xbb\xbf1,2\r\n3,4\r\n", "text/csv", "image/png, text/csv;q=0.5")
    assert (reply.text, reply.headers["content-type"]) == ("2.0,4.0\n6.0,8.0\n", "text/csv")
    reply = doubler(npy(np.array([[1, 2]], ">f4")), "application/x-npy", "application/x-npy")
    assert np.load(io.BytesIO(reply.body)).tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("body", "kind", "accept", "status", "complaint"),
    [
        (b"[1, 2]", "image/png", "*/*", 415, "input_fn"),
        (b"[1, 2]", "application/json", "image/png", 406, "output_fn"),
        (b"[[1], [1, 2]]", "application/json", "*/*", 400, "not an array of numbers"),
        (b"a,b", "text/csv", "*/*", 400, "not an array of numbers"),
        (b"", "text/csv", "*/*", 400, "it is empty"),
        (npy(np.array([{}]), allow_pickle=True), "application/x-npy", "*/*", 400, "allow_pickle"),
    ],
    ids=["type", "accept", "ragged", "words", "empty", "pickle"],
)
def test_the_default_hooks_refuse_the_rest(doubler, body, kind, accept, status, complaint):
    actual, _, message = doubler(body, kind, accept).error()
    assert actual == status
    assert complaint in message


def test_the_manuals_script(endpoint):
    import torch

    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/sagemaker.md").read_text(), re.DOTALL)
    weights = io.BytesIO()
    torch.save({"weight": torch.tensor([[1.0, 10.0]]), "bias": torch.tensor([0.5])}, weights)
    files = {"code/inference.py": script[1], "model.pth": weights.getvalue()}
    endpoint.load("manual", files).ok()
    assert endpoint.invoke("manual", b'{"rows": [[1, 2]]}', JSON).ok() == [[21.5]]

    bare = endpoint.load("bare", {"model.pth": weights.getvalue()})
    assert "model.pth is not TorchScript; define model_fn" in bare.json()["detail"]
