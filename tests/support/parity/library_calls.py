"""A script for either server's Python. Calls the modules that work with no server, and prints the
outcomes as JSON. It writes files in the working folder."""

import contextlib
import io
import json
import logging
import os
import re
import sys
import types
import warnings
import zipfile
from pathlib import Path

HANDLER = """
from ts.handler_utils.utils import send_intermediate_predict_response
from ts.utils.util import PredictionException

def handle(data, context):
    names = {**globals(), "context": context}
    return data and [eval(row["body"], names) if isinstance(row, dict) else row for row in data]

def throw(error):
    raise error
"""
FILES = {
    "evaluating.py": HANDLER,
    "MAR-INF/MANIFEST.json": '{"model": {"configFile": "model.yaml"}}',
    "model.yaml": "handler: {size: 3}",
    "metrics.yaml": "model_metrics: {counter: [{name: N, unit: count, dimensions: [Level]}]}",
    "other.yaml": "ts_metrics: {}",
    "broken.yaml": "a: [",
    "config.properties": "# note=1\n a = b=c \n\nno_value\n",
}
ANSWERS = [
    *("'é'", "b'\\xff'", "{'a': [1, None]}", "1 / 0", "throw(PredictionException('No', 418))"),
    "context.model_yaml_config, context._system_properties, context.get_all_request_header(0)",
    "context.set_response_status(404, 'Gone'), context.set_response_content_type(0, 'a/b')",
    "send_intermediate_predict_response(['part'], context.request_ids, 'More', 200, context)",
    "setattr(context, '_request_processor', [type(context._request_processor[0])({'k': 'v'})])"
    " or context.get_request_header(0, 'k')",
]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except BaseException as error:
        return type(error).__name__


def request(value):
    parameters = [{"name": "body", "contentType": "text/plain", "value": value}]
    headers = [{"name": b"Accept", "value": b"*/*"}]
    return {"requestId": b"id", "parameters": parameters, "headers": headers}


def services():
    from ts.metrics.metric_cache_yaml_impl import MetricsCacheYamlImpl
    from ts.model_loader import ModelLoaderFactory

    def load_metrics(path):
        metrics = MetricsCacheYamlImpl(path)
        metrics.initialize_cache()
        return metrics

    def load(envelope):
        loader = ModelLoaderFactory.get_model_loader()
        service = loader.load("m", ".", "evaluating.py", None, 2, envelope, True, metrics)
        service.set_cl_socket(types.SimpleNamespace(sendall=chunks.append))
        return service

    metrics, chunks = load_metrics("metrics.yaml"), []
    plain = load(None)
    for answer in ANSWERS:
        yield answer, plain.predict([request(answer)]).decode("latin-1")
    yield "chunks", [chunk.decode("latin-1") for chunk in chunks]
    yield "a batch", plain.predict([request("1"), request("2")]).decode("latin-1")
    yield "an envelope", load("body").predict([request("1 + 1")]).decode("latin-1")
    yield "no batch", outcome(plain.predict, None)
    yield "metrics", metrics.cache_keys()
    paths = ("absent.yaml", "broken.yaml", "other.yaml", None)
    yield "bad metrics files", [outcome(load_metrics, path) for path in paths]


def measurements():
    from ts.metrics import process_memory_metric, system_metrics
    from ts.metrics.metric import Metric
    from ts.metrics.metric_encoder import MetricEncoder
    from ts.metrics.unit import Units

    log = io.StringIO()
    logging.basicConfig(stream=log, format="%(message)s", level=logging.INFO, force=True)
    system_metrics.collect_all(system_metrics, 0)
    process_memory_metric.check_process_mem_usage(io.StringIO(f"{os.getpid()}\n"))
    metric = Metric("Wait", 1, "ms", system_metrics.dimension, "id", "counter")
    metric.update(2)
    metric.reset()
    text = log.getvalue().replace(f"hostname:{os.uname().nodename}", "hostname:HOST")
    yield "lines", re.sub(r"\d+\.\d+|\d\d+", "N", text).splitlines()
    yield "a process that is gone", process_memory_metric.get_cpu_usage(2**30)
    fields = json.loads(json.dumps(metric, cls=MetricEncoder))
    yield "a metric as JSON", {**fields, "Timestamp": 0, "HostName": ""}
    yield "units", sorted(f"{short}: {full}" for short, full in Units().units.items())


def archives():
    from model_archiver import ModelArchiverConfig
    from model_archiver.model_packaging import generate_model_archive

    generate_model_archive(ModelArchiverConfig("m", "evaluating.py", None))
    with zipfile.ZipFile("m.mar") as archive:
        yield "no version", json.loads(archive.read("MAR-INF/MANIFEST.json"))["model"]
    sys.argv[1:] = ["--model-name", "m", "--version", "1", "--handler", "evaluating.py"]
    yield "an archive that exists", outcome(generate_model_archive)


def helpers():
    import ts
    from ts.model_server import load_properties
    from ts.torch_handler.contractions import CONTRACTION_MAP
    from ts.utils.util import deprecated

    yield "version", ts.version.__version__
    yield "properties", load_properties("config.properties")
    shorts = ("ain't", "can't", "I'm", "she'd've", "wouldn't've", "y'all're")
    yield "contractions", [CONTRACTION_MAP[short] for short in shorts]
    with warnings.catch_warnings(record=True, action="always") as caught:
        value = deprecated("1.0", "other")(abs)(-1)
    yield "deprecated", [value, *(warning.category.__name__ for warning in caught)]


if __name__ == "__main__":
    Path("MAR-INF").mkdir()
    for name, content in FILES.items():
        Path(name).write_text(content)
    sys.path.insert(0, os.getcwd())
    with contextlib.redirect_stdout(sys.stderr):
        outcomes = dict([*services(), *measurements(), *archives(), *helpers()])
    print(json.dumps(outcomes))
