"""The built-in handlers, on tiny models whose answers are known."""

import base64
import io
import json
import sys

import pytest
import torch

from flambeau.loading.torch_compat import restore_torchscript
from support.tiny import picture, saved
from ts.context import Context, RequestProcessor
from ts.metrics.metrics_store import MetricsStore
from ts.torch_handler.base_handler import BaseHandler
from ts.torch_handler.image_classifier import ImageClassifier
from ts.torch_handler.unit_tests.test_utils.mock_context import MockContext
from ts.utils.util import PredictionException, load_label_mapping, map_class_to_label

from .fake_core import DESCRIBE, EXPLAIN, Request, Worker

# Scores each colour channel by its mean.
COLOUR_MODEL = """
import torch

class Settings:
    pass

class Colours(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.order = torch.nn.Parameter(torch.zeros(3, 3))

    def forward(self, images):
        return images.mean(dim=(2, 3)) @ self.order
"""


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    files = {
        "MAR-INF/MANIFEST.json": json.dumps(
            {"model": {"modelFile": "model.py", "serializedFile": "weights.pth"}}
        ),
        "model.py": COLOUR_MODEL,
        "weights.pth": saved({"order": torch.eye(3)}),
        "index_to_name.json": '{"0": ["n0", "red"], "1": "green", "2": "blue"}',
    }
    worker = Worker(tmp_path_factory.mktemp("classifier"), files, handler="image_classifier")
    yield worker.loaded()
    worker.close()


def best(result):
    return next(iter(result.json()))


def test_images_of_any_mode_size_and_encoding_share_a_batch(classifier):
    results = classifier.batch(
        Request(picture("red")),
        Request(picture("lime", "RGBA", (300, 500))),
        Request(parameters=[("data", "", picture("blue", "CMYK", form="JPEG"))]),
        Request(base64.b64encode(picture("lime", "P")), "text/plain"),
        Request(picture("gray", "L")),  # Normalising leaves blue the brightest.
    )
    assert list(map(best, results)) == ["red", "green", "blue", "green", "blue"]
    scores = list(results[0].json().values())
    assert (len(scores), sum(scores)) == (3, pytest.approx(1))
    assert scores == sorted(scores, reverse=True)
    assert classifier.metrics[-1]["name"] == "HandlerTime"


def test_a_bad_image_fails_alone(classifier):
    bad = [Request(b"junk"), Request(picture("red")[:-30]), Request(b"7", "application/json")]
    bad.append(Request(parameters=[("file", "", picture("red"))]))
    first, *failed, last = classifier.batch(Request(picture("red")), *bad, Request(picture("blue")))
    assert (best(first), best(last)) == ("red", "blue")
    assert [(result.failed, result.status) for result in failed] == [(True, 400)] * len(bad)
    assert [b"has no input" in result.body for result in failed] == [False, False, False, True]
    for request, result in ((bad[0], failed[0]), (bad[-1], failed[-1])):
        failure = classifier.batch_failure(request)
        assert (failure["status"], failure["message"]) == (400, result.body.decode())


def test_describing_skips_the_model(classifier):
    assert classifier.predict(parameters=[], operation=DESCRIBE).json() is None


def test_explanations_follow_the_target(classifier):
    form = [("data", "", picture("red")), ("target", "", b"1")]
    image = torch.tensor(classifier.predict(parameters=form, operation=EXPLAIN).json())
    assert image.shape == (3, 224, 224)
    assert [bool(channel.any()) for channel in image] == [False, True, False]
    assert best(classifier.predict(picture("red"), headers=[("explain", "False")])) == "red"


def test_each_request_of_a_batch_has_its_own_target(classifier):
    def asking(image, target):
        form = [("data", "", image), ("target", "", target)]
        return Request(parameters=form, operation=EXPLAIN)

    red = picture("red")
    first, bad, last = classifier.batch(asking(red, b"2"), asking(b"junk", b"1"), asking(red, b"0"))
    channels = [torch.tensor(result.json()).flatten(1).any(1).tolist() for result in (first, last)]
    assert (channels, bad.status) == ([[False, False, True], [True, False, False]], 400)
    assert classifier.batch_failure(asking(red, b"cat"))["status"] == 400


def test_old_checkpoints_and_torchscript_calls_work_in_a_worker(spawn):
    source = """
        import sys, torch
        import ts.torch_handler.image_classifier

        def handle(data, context):
            whole = torch.load("whole.pth")
            torch.jit.save(torch.jit.trace(whole, torch.ones(1)), "traced.pt")
            batch = torch.jit.load("traced.pt")(torch.tensor([-1.0, 2.0]))
            return [batch[1], "captum" in sys.modules]
    """
    worker = spawn(source, files={"whole.pth": saved(torch.nn.ReLU())}).loaded()
    tensor, has_captum = worker.batch(Request(), Request())
    row = torch.load(io.BytesIO(tensor.body))
    assert row.item() == 2
    assert row.untyped_storage().nbytes() == 4, "the reply holds its batch mates' answers"
    assert has_captum.json() is False


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_base_handler_runs_torchscript_with_no_server(tmp_path):
    restore_torchscript(torch)
    torch.jit.script(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Dropout())).save(
        str(tmp_path / "model.pt")
    )
    (tmp_path / "config.yaml").write_text("handler: {profile: true}")
    context = MockContext(
        model_dir=str(tmp_path), model_file=None, model_yaml_config_file="config.yaml"
    )
    handler = BaseHandler()
    handler.initialize(context)
    assert handler.handle([[-1.0, 2.0]], context) == [[0.0, 2.0]]
    assert [metric.name for metric in context.metrics.store] == [
        *("ts_handler_preprocess", "ts_handler_inference", "ts_handler_postprocess"),
        "HandlerTime",
    ]


@pytest.mark.parametrize(
    ("weights", "model_file", "message"),
    [
        ("w.bin", None, "No model weights could be loaded"),
        ("w.pth", None, "No model weights could be loaded.*needs a --model-file"),
        ("w.pt", None, "w.pt is neither TorchScript nor a whole model"),
        (None, "absent.py", "Missing the model.py file"),
        (None, "two_models.py", "Expected only one class.* has A, B"),
    ],
)
def test_unloadable_models(tmp_path, monkeypatch, weights, model_file, message):
    source = "from torch.nn import Module\nclass A(Module): pass\nclass B(Module): pass"
    (tmp_path / "two_models.py").write_text(source)
    for name in ("w.pt", "w.pth"):
        torch.save({}, tmp_path / name)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises((RuntimeError, ValueError), match=message):
        BaseHandler().initialize(MockContext(weights, str(tmp_path), model_file))
    sys.modules.pop("two_models", None)


def test_a_subclass_s_own_transform_gets_the_image_unconverted():
    class Digits(ImageClassifier):
        image_processing = staticmethod(lambda image: torch.zeros(len(image.getbands())))

    assert Digits().preprocess([{"body": picture("gray", "L")}]).shape == (1, 1)


def test_a_bad_image_in_a_subclass_s_own_list_is_not_blamed_on_a_request():
    class Reversed(ImageClassifier):
        def preprocess(self, data):
            return super().preprocess(data[::-1])

    context = Context("m", ".", None, 2, None, "0.12.0", metrics=MetricsStore(None, "m"))
    context.request_processor = [RequestProcessor({}), RequestProcessor({})]
    with pytest.raises(PredictionException) as raised:
        Reversed().handle([{"body": b"junk"}, {"body": picture("red")}], context)
    assert raised.value.error_code == 400


def test_labels(tmp_path):
    path = tmp_path / "index_to_name.json"
    assert load_label_mapping(path) is None
    path.write_text('{"object_type_names": ["cat", "dog"]}')
    mapping = load_label_mapping(path)
    assert map_class_to_label([[0.9, 0.1]], mapping, [[1, 0]]) == [{"dog": 0.9, "cat": 0.1}]
    assert map_class_to_label([[0.9, 0.1]]) == [{"0": 0.9, "1": 0.1}]
    path.write_text('{"0": 5}')
    with pytest.raises(ValueError, match="class 0"):
        load_label_mapping(path)
