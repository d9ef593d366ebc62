"""`flambeau-onnx` as the built-in image classifier, against the Python handler."""

import base64
import io
import json
import re
from contextlib import closing

import numpy as np
import onnx
import pytest
from PIL import Image

from python.fake_core import DESCRIBE, OnnxWorker, Request, Worker
from support import onnx_models
from support.site import ROOT

pytestmark = onnx_models.needs_worker

CAT = (ROOT / "examples/resnet18/cat.jpg").read_bytes()
LABELS = {str(i): ["n0", f'clàss "{i}" \\u 🐈'] for i in range(12)}
MANIFEST = {"model": {"serializedFile": "model.onnx"}}


def saved(size=(300, 260), mode="RGB", kind="JPEG", **options):
    image = Image.open(io.BytesIO(CAT)).resize(size)
    noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    file = io.BytesIO()
    Image.blend(image, Image.fromarray(noise), 0.3).convert(mode).save(file, kind, **options)
    return file.getvalue()


def sensitive_model():
    """Each score weighs every pixel at random, so a wrong one anywhere shows."""
    model = onnx.load_from_string(
        onnx_models.model("""(float[N,3,224,224] image) => (float[N,12] scores) {
            flat = Flatten(image)
            scores = MatMul(flat, weights)
        }""")
    )
    weights = np.random.default_rng(1).normal(0, 0.005, (3 * 224 * 224, 12)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    return model.SerializeToString()


def start(folder, model, files=(), kind=OnnxWorker, **load):
    files = {"model.onnx": model, "MAR-INF/MANIFEST.json": json.dumps(MANIFEST), **dict(files)}
    return closing(kind(folder, files, handler="image_classifier", **load))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    model = sensitive_model()
    files = {"index_to_name.json": b"\xef\xbb\xbf" + json.dumps(LABELS).encode()}
    with (
        start(tmp_path_factory.mktemp("native"), model, files, threads=2) as native,
        start(tmp_path_factory.mktemp("python"), model, files, Worker) as python,
    ):
        yield native.loaded(), python.loaded()


def assert_same(ours, theirs):
    assert (ours.status, ours.outcome, ours.format) == (
        theirs.status,
        theirs.outcome,
        theirs.format,
    )
    numbers = re.compile(rb": [-+.e\d]+")
    assert numbers.sub(b"", ours.body) == numbers.sub(b"", theirs.body)
    if not ours.failed:
        assert ours.json() == pytest.approx(theirs.json(), abs=1e-5)


def test_jpegs_get_the_python_handlers_answer_without_python(pair):
    native, python = pair
    sizes = [(1, 1), (3, 700), (100, 37), (256, 256), (257, 256), (256, 259), (1601, 1200)]
    files = [CAT, saved(mode="L"), saved((900, 301), progressive=True)]
    files += [saved(size) for size in sizes]
    files += [saved((701, 1003), subsampling=s, restart_marker_rows=1) for s in (0, 1, 2)]
    requests = [Request(file, "image/jpeg") for file in files]
    requests.append(Request(parameters=[("body", "", files[1]), ("data", "", CAT)]))
    for ours, theirs in zip(native.batch(*requests), python.batch(*requests), strict=True):
        assert_same(ours, theirs)
    assert native.children() == []
    assert [{**m, "value": 0} for m in native.metrics] == [
        {**m, "value": 0} for m in python.metrics
    ]


def test_everything_else_goes_to_the_python_handler(pair):
    native, python = pair
    huge = bytearray(saved())
    size_at = huge.index(b"\xff\xc0") + 5
    huge[size_at : size_at + 4] = b"\xf0\x00\xf0\x00"
    requests = [
        Request(saved(kind="PNG")),
        Request(CAT),
        Request(saved(mode="CMYK")),
        Request(base64.b64encode(CAT), "text/plain"),
        Request(saved((300, 900))[:-2000]),
        Request(saved()),
        Request(bytes(huge)),
        Request(b""),
    ]
    results = native.batch(*requests)
    assert [result.status for result in results] == [200, 200, 200, 200, 400, 200, 400, 400]
    for ours, theirs in zip(results, python.batch(*requests), strict=True):
        assert_same(ours, theirs)
    assert len(native.children()) == 1

    misfit = Request(b"[[1, 2]]", "application/json")
    results = native.batch(misfit, Request(CAT), requests[0])
    assert [result.status for result in results] == [503, 200, 200]
    assert native.batch_failure(Request(b"junk")) == python.batch_failure(Request(b"junk"))
    describe = Request(CAT, operation=DESCRIBE)
    assert native.batch(describe) == python.batch(describe)


@pytest.mark.parametrize(
    ("labels", "prefix"),
    [
        (None, ""),
        ({str(i): f"a{i}" for i in range(12)}, "a"),
        ({"object_type_names": [f"b{i}" for i in range(12)]}, "b"),
    ],
)
def test_a_fixed_batch_is_split_and_padded(tmp_path, labels, prefix):
    files = {"index_to_name.json": json.dumps(labels)} if labels else {}
    requests = []
    for colour in ("red", "lime", "blue"):
        file = io.BytesIO()
        Image.new("RGB", (64, 64), colour).save(file, "JPEG")
        requests.append(Request(file.getvalue()))
    with start(tmp_path, onnx_models.classifier("2"), files) as worker:
        best = [set(list(result.json())[:4]) for result in worker.loaded().batch(*requests)]
        assert worker.children() == []
    assert best == [{f"{prefix}{first + i}" for i in range(4)} for first in (0, 4, 8)]


def test_the_python_handler_judges_a_model_that_is_out_of_the_ordinary(tmp_path):
    with start(tmp_path, onnx_models.classifier(), {"index_to_name.json": '{"0": 1}'}) as worker:
        assert "the label of class 0" in worker.load_failure()["detail"]


def test_profiling_needs_the_python_handler_throughout(tmp_path):
    files = {
        "MAR-INF/MANIFEST.json": json.dumps({"model": {**MANIFEST["model"], "configFile": "c"}}),
        "c": "handler: {profile: true}",
    }
    with start(tmp_path, onnx_models.classifier(), files) as worker:
        assert len(worker.loaded().predict(CAT).json()) == 5
        assert "ts_handler_preprocess" in [metric["name"] for metric in worker.metrics]
