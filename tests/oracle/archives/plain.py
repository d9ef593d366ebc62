"""Archives whose handlers do not use torch."""

from oracle.archives.sample import Ask, Sample, document, form, text

# Answers with every file that the worker finds in its folder.
LISTER = """
    import os, pathlib

    def handle(data, context):
        paths = [pathlib.Path(folder, name) for folder, _, names in os.walk(".") for name in names]
        files = {
            str(path): path.read_text() if path.suffix == ".txt" else None
            for path in sorted(paths)
            if "__pycache__" not in path.parts
        }
        return [files for _ in data or []]
"""
_LISTED = {
    "lister.py": LISTER,
    "notes/top.txt": "top",
    "notes/deep/er/leaf.txt": "léaf",
    "notes/.hidden/left-out.txt": "",
    "notes/.env": "kept",
    "one.txt": "1",
    "two.txt": "2",
}

FORMATS = [
    Sample(
        f"format-{name}",
        f"--handler lister.py --extra-files notes,*.txt --archive-format {name}",
        _LISTED,
        [Ask()],
    )
    for name in ("default", "zip-store", "tgz", "no-archive")
]

STYLES = [
    Sample(
        "function-inputs",
        "--handler src/inputs.py",
        {
            "src/inputs.py": """
                def handle(data, context):
                    if data is None:
                        return "ignored"
                    return [{key: repr(row[key]) for key in sorted(row)} for row in data]
            """
        },
        [
            Ask(b"\x00\xff"),
            Ask(),
            text("café"),
            document({"a": [1, 2.5, None]}),
            Ask(b"{broken", {"Content-Type": "application/json"}),
            Ask(b"[1]", {"Content-Type": "application/json; charset=utf-8"}),
            Ask(b"a=1&b=x%20y", {"Content-Type": "application/x-www-form-urlencoded"}),
            form(("data", b"field"), ("file", b"[1]", "application/json")),
            Ask(b"x", path="/predictions/{}/1.0?ignored=1"),
            Ask(b"x", path="/models/{}/invoke?extra=1"),
        ],
    ),
    Sample(
        "entry-name",
        "--handler src/entries:shout",
        {
            "src/entries.py": """
                def handle(data, context):
                    raise AssertionError("not the entry point")

                def shout(data, context):
                    return data and [row["body"].upper() for row in data]
            """
        },
        [text("quiet")],
    ),
    Sample(
        "class-with-state",
        "--handler counter.py",
        {
            "counter.py": """
                from collections import Counter

                class Tally:
                    def initialize(self, context):
                        self.seen = Counter()

                    def handle(self, data, context):
                        self.seen.update(row["body"] for row in data)
                        return [dict(self.seen)]
            """
        },
        [text("a"), text("b"), text("a")],
    ),
    Sample(
        "service-singleton",
        "--handler service.py --runtime python3",
        {
            "service.py": """
                class Helper:
                    pass

                class Service:
                    initialized = False

                _service = Service()

                def handle(data, context):
                    if not _service.initialized:
                        _service.initialized = ["at load" if data is None else "late"]
                    return None if data is None else _service.initialized
            """
        },
        [Ask()],
    ),
    Sample(
        "handle-set-in-init",
        "--handler bound.py",
        {
            "bound.py": """
                class Bound:
                    def __init__(self):
                        self.handle = lambda data, context: ["from __init__"]

                    def initialize(self, context):
                        self.handle = lambda data, context: ["from initialize"]
            """
        },
        [Ask()],
    ),
    Sample(
        "bundled-package",
        "--handler main.py --extra-files vendor,colorsys.py",
        {
            "main.py": "from shop.prices import handle",
            "vendor/shop/__init__.py": "",
            "vendor/shop/tax.py": "RATE = 0.25",
            "vendor/shop/prices.py": """
                import colorsys
                from .tax import RATE

                def handle(data, context):
                    return data and [[row["body"] * (1 + RATE), colorsys.ORIGIN] for row in data]
            """,
            "colorsys.py": "ORIGIN = 'the archive shadows the standard library'",
        },
        [document(8)],
    ),
    Sample(
        "shadowed-built-in",
        "--handler image_classifier --extra-files image_classifier.py",
        {"image_classifier.py": "def handle(data, context): return ['bundled']"},
        [Ask()],
    ),
    Sample(
        "yaml-settings",
        "--handler configured.py -c conf/settings.yaml --extra-files labels.yaml",
        {
            "conf/settings.yaml": """
                minWorkers: 1
                maxWorkers: 1
                responseTimeout: 60
                handler: {greeting: Grüß Gott, ratio: 0.5, flags: [on, null], labels: labels.yaml}
            """,
            "labels.yaml": "cat: 1",
            "configured.py": """
                from ts.utils.util import get_yaml_config

                class Configured:
                    def initialize(self, context):
                        settings = context.model_yaml_config["handler"]
                        self.labels = get_yaml_config(settings["labels"])

                    def handle(self, data, context):
                        return [[context.model_yaml_config, self.labels]]
            """,
        },
        [Ask()],
    ),
    Sample(
        "context-facts",
        "--handler facts.py --serialized-file w.bin --model-file net.py -r requirements.txt",
        {
            "w.bin": b"\x00",
            "net.py": "",
            "requirements.txt": "",
            "facts.py": """
                import os
                import ts
                from ts.context import Context

                class Facts:
                    def initialize(self, context):
                        self.context = context
                        self.at_load = [context.request_ids, context.get_request_id()]

                    def handle(self, data, context):
                        properties = dict(context.system_properties)
                        return [{
                            "is_cwd": os.path.samefile(properties.pop("model_dir"), "."),
                            "properties": dict(sorted(properties.items())),
                            "same": [context is self.context, isinstance(context, Context)],
                            "at_load": self.at_load,
                            "names": [context.model_name, ts.__version__, __name__],
                            "manifest": context.manifest,
                            "yaml": context.model_yaml_config,
                            "ids": {i: len(id) for i, id in context.request_ids.items()},
                            "status": context.get_response_status(0),
                        }]
            """,
        },
        [Ask()],
    ),
    Sample(
        "headers-and-status",
        "--handler headers.py",
        {
            "headers.py": """
                def handle(data, context):
                    if data is None:
                        return None
                    context.set_response_content_type(0, "text/csv")
                    context.set_response_header(0, "x-answer", "42")
                    context.request_processor[0].add_response_property("x-other", "b")
                    if context.get_request_header(0, "X-Refuse"):
                        context.set_response_status(422, "Not Today", 0)
                    names = ("X-Tenant", "body", "explain", "url_path", "absent")
                    return [[context.get_request_header(0, name) for name in names]]
            """
        },
        [
            Ask(b"x", {"X-Tenant": "blue", "Content-Type": "text/plain; charset=utf-8"}),
            Ask(b"x", {"X-Refuse": "1"}, status=422),
            Ask(b"x", path="/explanations/{}"),
            Ask(b"x", path="/predictions/{}/1.0/more/path"),
        ],
    ),
    Sample(
        "result-types",
        "--handler results.py",
        {
            "results.py": """
                RESULTS = {
                    "bytes": b"\\x00\\xff", "bytearray": bytearray(b"ab"), "str": "naïve",
                    "none": None, "number": 1e-7, "nan": [float("nan"), float("inf")],
                    "nested": {"z": "é", "a": (1, {}), 3: []}, "set": {1},
                }

                def handle(data, context):
                    return data and [RESULTS[row["body"]] for row in data]
            """
        },
        [
            *map(text, ("bytes", "bytearray", "str", "none", "number", "nan", "nested")),
            text("set", status=503),
        ],
    ),
    Sample(
        "errors",
        "--handler errors.py",
        {
            "errors.py": """
                from ts.service import PredictionException

                ERRORS = {
                    "refused": PredictionException("No such customer", 404),
                    "default": PredictionException("Broken"),
                    "memory": MemoryError(),
                    "other": KeyError("secret"),
                    "mentions-cuda": ValueError("CUDA is not the cause"),
                }
                RESULTS = {"tuple": ("a",), "long": ["a", "b"], "fine": ["still running"]}

                def handle(data, context):
                    if data and data[0]["body"] in ERRORS:
                        raise ERRORS[data[0]["body"]]
                    return data and RESULTS[data[0]["body"]]
            """
        },
        [
            text("refused", status=404),
            text("default", status=500),
            text("memory", status=507),
            text("other", status=503),
            text("mentions-cuda", status=507, corrected=503),
            text("tuple", status=503),
            text("long", status=503),
            text("fine"),
        ],
    ),
    Sample(
        "batched",
        "--handler batched.py -c batch.yaml",
        {
            "batch.yaml": "{batchSize: 3, maxBatchDelay: 60000}",
            "batched.py": """
                def handle(data, context):
                    for index, row in enumerate(data or []):
                        context.set_response_header(index, "x-word", row["body"])
                        if row["body"] == "bad":
                            context.set_response_status(400, "Bad Word", index)
                    return data and [[row["body"], len(data)] for row in data]
            """,
        },
        [text("one"), text("bad", status=400), text("three")],
        together=True,
    ),
    Sample(
        "metrics",
        "--handler measured.py",
        {
            "measured.py": """
                from ts.metrics.dimension import Dimension
                from ts.metrics.metric_type_enum import MetricTypes

                class Measured:
                    def initialize(self, context):
                        self.stage = context.metrics.add_metric_to_cache(
                            "Stage", "ms", ["Name"], MetricTypes.GAUGE
                        )

                    def handle(self, data, context):
                        metrics = context.metrics
                        metrics.add_counter("Words", 3, dimensions=[Dimension("Language", "fr")])
                        metrics.add_size("Payload", 1.5, 0, "kB", [])
                        metrics.add_percent("Fill", 40, None, [])
                        self.stage.add_or_update(7, ["decode"])
                        return ["measured"]
            """
        },
        [Ask()],
        metrics=("Words", "Payload", "Fill", "Stage"),
    ),
    Sample(
        "base-without-a-model",
        "--handler steps.py --extra-files index_to_name.json",
        {
            "index_to_name.json": '{"0": ["n01", "short"], "1": "long"}',
            "steps.py": """
                from ts.torch_handler.base_handler import BaseHandler
                from ts.utils.util import load_label_mapping, map_class_to_label

                class Steps(BaseHandler):
                    def initialize(self, context):
                        self.mapping = load_label_mapping("index_to_name.json")

                    def preprocess(self, data):
                        return [len(row.get("data") or row.get("body")) for row in data]

                    def inference(self, lengths):
                        return [[1 / length, 1 - 1 / length] for length in lengths]

                    def postprocess(self, rows):
                        return map_class_to_label(rows, self.mapping)

                    def get_insights(self, lengths, inputs, target):
                        return [[lengths, repr(inputs), repr(target)]]

                    def describe_handle(self):
                        return {"labels": self.mapping}
            """,
        },
        [
            text("four"),
            text("four", path="/explanations/{}"),
            form(("data", b"ab"), ("target", b"1"), path="/explanations/{}"),
        ],
        customized=True,
    ),
]
