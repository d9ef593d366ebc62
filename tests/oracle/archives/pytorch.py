"""Archives of tiny PyTorch models: each kind of model, each built-in handler, and subclasses."""

import base64
import collections

import torch

from oracle.archives.sample import Ask, Sample, document, form, text
from support import ROOT, tiny
from support.tiny import picture

CAT = (ROOT / "examples/resnet18/cat.jpg").read_bytes()
TOLERANCE = 1e-5

_IMAGE = torch.zeros(1, 3, 8, 8)
_SIX_CLASSES = tiny.CLASSIFIER.replace("classes=3", "classes=6")
_SIX_WEIGHTS = {"order": torch.arange(18.0).reshape(3, 6).sin()}
_SIX_LABELS = '{"object_type_names": ["a", "b", "c", "d", "e", "f"]}'

# Every contraction that the text handler knows, and words that only look like one.
_CONTRACTED = " ".join(
    stem + ending
    for ending, stems in {
        "n't": "are could did does do had has have is may might must need ought should was were "
        "would ai ca wo sha sha' dare",
        "'d": "he i it she that there they we you how where who",
        "'ll": "he how i it she they we what who you that",
        "'s": "he how it she that there what when where who why let so cat",
        "'re": "they we what you who",
        "'ve": "could i might must should so they to we what when where who why will would you "
        "can't he'd",
        "": "i'm ma'am o'clock y'all 'cause",
    }.items()
    for stem in stems.split()
)


def _six_classes() -> torch.nn.Module:
    model = tiny.build(_SIX_CLASSES)
    model.load_state_dict(_SIX_WEIGHTS)
    return model


def _vocabulary() -> bytes:
    return tiny.saved(collections.defaultdict(int, tiny.VOCABULARY))


PYTORCH = [
    Sample(
        "eager-classifier",
        "--handler image_classifier --model-file net.py --serialized-file net.pth "
        "--extra-files index_to_name.json",
        {
            "net.py": _SIX_CLASSES,
            "net.pth": tiny.saved(_SIX_WEIGHTS),
            "index_to_name.json": _SIX_LABELS,
        },
        [
            Ask(CAT),
            form(("data", picture("teal"), "image/png")),
            text(base64.b64encode(picture("orange")).decode()),
            document([[[0.1]], [[0.7]], [[-2.0]]]),
            Ask(CAT, path="/explanations/{}"),
            Ask(picture("gray", "L"), status=503, corrected=200),
            Ask(picture("red", "RGBA"), status=503, corrected=200),
            Ask(b"not an image", status=503, corrected=400),
        ],
        tolerance=TOLERANCE,
    ),
    Sample(
        "torchscript-batch",
        "--handler image_classifier --serialized-file net.pt -c batch.yaml",
        {
            "net.pt": lambda: tiny.traced(_six_classes(), _IMAGE),
            "batch.yaml": "{batchSize: 3, maxBatchDelay: 60000}",
        },
        [Ask(CAT), Ask(picture("teal")), Ask(picture("orange", size=(300, 500)))],
        together=True,
        tolerance=TOLERANCE,
    ),
    Sample(
        "classifier-subclass",
        "--handler digits.py --model-file net.py -c profile.yaml",
        {
            "net.py": """
                import torch

                class Rows(torch.nn.Module):
                    def forward(self, images):
                        return images[:, 0].sum(dim=2) * torch.arange(4)
            """,
            "profile.yaml": "handler: {profile: true}",
            "digits.py": """
                from torchvision import transforms
                from ts.torch_handler.image_classifier import ImageClassifier

                class Digits(ImageClassifier):
                    image_processing = transforms.Compose([
                        transforms.Resize((4, 4)),
                        transforms.ToTensor(),
                        transforms.Normalize((0.5,), (2.0,)),
                    ])

                    def __init__(self):
                        super().__init__()
                        self.set_max_result_classes(2)
            """,
        },
        [Ask(picture("silver", "L")), Ask(picture("silver", "L"), path="/explanations/{}")],
        tolerance=TOLERANCE,
    ),
    Sample(
        "segmenter",
        "--handler image_segmenter --model-file net.py",
        {"net.py": tiny.SEGMENTER},
        [Ask(CAT), Ask(picture("blue", "CMYK", form="JPEG"), status=503, corrected=200)],
        tolerance=TOLERANCE,
    ),
    Sample(
        "detector",
        "--handler object_detector --model-file net.py --extra-files index_to_name.json",
        {"net.py": tiny.DETECTOR, "index_to_name.json": tiny.COLOUR_LABELS},
        [Ask(picture("yellow")), Ask(picture("black")), Ask(picture("white", size=(9, 70)))],
        tolerance=TOLERANCE,
    ),
    Sample(
        "detector-subclass",
        "--handler finder.py --model-file net.py",
        {
            "net.py": tiny.DETECTOR,
            "finder.py": """
                from ts.torch_handler.object_detector import ObjectDetector

                class Finder(ObjectDetector):
                    threshold = 0.2

                    def preprocess(self, data):
                        return super().preprocess(data).flip(1) * 0.5
            """,
        },
        [Ask(picture("orange"))],
        tolerance=TOLERANCE,
    ),
    Sample(
        "text",
        "--handler text_classifier --model-file net.py "
        "--extra-files source_vocab.pt,index_to_name.json",
        {
            "net.py": tiny.TEXT_MODEL,
            "source_vocab.pt": _vocabulary,
            "index_to_name.json": '{"0": "negative", "1": "positive"}',
        },
        [
            Ask(b"Good, <b>very</b> GOOD!"),
            Ask("It isn't göod &amp; it's bad".encode()),
            Ask(b"good", path="/explanations/{}", status=503, corrected=200),
            Ask(b"This isn't good; bad", path="/explanations/{}"),
            Ask(b"\xff", status=503, corrected=400),
        ],
        tolerance=TOLERANCE,
    ),
    Sample(
        "text-subclass",
        "--handler steps.py --model-file net.py --extra-files source_vocab.pt",
        {
            "net.py": tiny.TEXT_MODEL,
            "source_vocab.pt": _vocabulary,
            "steps.py": """
                from ts.handler_utils.text_utils import ngrams_iterator
                from ts.torch_handler.text_handler import TextHandler

                class Steps(TextHandler):
                    def handle(self, data, context):
                        text = data[0]["body"]
                        return [[
                            self._remove_html_tags(text),
                            self._expand_contractions(text).split(" "),
                            self._remove_accented_characters(text),
                            self._remove_puncutation(text),
                            list(ngrams_iterator(self._tokenize(text), 3)),
                            self.source_vocab["good"],
                        ]]
            """,
        },
        [
            text(_CONTRACTED),
            text("He'S <br />here<BR />; (très) \"bien\": &#39;x&#x2F;&AMP; 3.5,a!b? Ｆﬁ\tCAN'T"),
        ],
    ),
    Sample(
        "onnx",
        "--handler runner.py --serialized-file net.onnx",
        {
            "net.onnx": lambda: tiny.as_onnx(_six_classes(), _IMAGE[..., :1, :1]),
            "runner.py": """
                import numpy
                from ts.torch_handler.base_handler import BaseHandler

                class Runner(BaseHandler):
                    def preprocess(self, data):
                        rows = numpy.array([row["body"] for row in data], dtype=numpy.float32)
                        return rows.reshape(-1, 3, 1, 1)

                    def inference(self, images):
                        return self.model.run(None, {"images": images})[0]
            """,
        },
        [document([0.1, 0.7, -2])],
        tolerance=TOLERANCE,
    ),
    Sample(
        "compiled",
        "--handler numbers_in.py --model-file net.py --serialized-file net.pth -c compile.yaml",
        {
            "net.py": _SIX_CLASSES,
            "net.pth": tiny.saved(_SIX_WEIGHTS),
            "compile.yaml": "pt2: {compile: {enable: true, backend: eager}}",
            "numbers_in.py": """
                from ts.torch_handler.base_handler import BaseHandler

                class Numbers(BaseHandler):
                    def preprocess(self, data):
                        return super().preprocess([row["body"] for row in data])

                    def postprocess(self, data):
                        facts = [type(self.model).__name__, str(self.device), self.map_location]
                        return [[*facts, row] for row in super().postprocess(data)]
            """,
        },
        [document([[[0.1]], [[0.7]], [[-2.0]]])],
        tolerance=TOLERANCE,
    ),
]
