"""`context.metrics` in a worker, and its stand-ins outside one."""

import json
import logging
import re
import signal
import uuid

import pytest

from flambeau.metrics.cache import MetricsCache
from ts.context import Context
from ts.metrics import metric_cache_errors as errors
from ts.metrics.dimension import Dimension
from ts.metrics.metric_type_enum import MetricTypes
from ts.metrics.metrics_store import MetricsStore
from ts.service import emit_metrics

from .fake_core import METRICS, Request

DEFAULTS = [["ModelName", "m"], ["Level", "Model"]]


def test_each_call_s_unit_type_dimensions_and_ids(evaluator):
    code = b"""[
        context.metrics.add_counter("a", 2),
        context.metrics.add_time("b", 1.5, 1, "s", [Dimension("Level", 3)]),
        context.metrics.add_size("c", 1e20, 0, "kB"),
        context.metrics.add_percent("d-\\xe9", 50, 0, None),
        context.metrics.add_metric("e", 1, "frames", 0),
        context.metrics.add_error("f", 1),
    ]"""
    requests = [Request(code), Request(b"1")]
    evaluator.batch(*requests)
    first, second = (request.request_id for request in requests)
    fields = ("name", "unit", "type", "value", "dimensions", "request_id")
    assert [tuple(metric[field] for field in fields) for metric in evaluator.metrics] == [
        ("a", "Count", "counter", 2, DEFAULTS, f"{first},{second}"),
        ("b", "Seconds", "gauge", 1.5, [["Level", "3"], ["ModelName", "m"]], second),
        ("c", "Kilobytes", "gauge", 1e20, DEFAULTS, first),
        ("d-é", "Percent", "gauge", 50, DEFAULTS, first),
        ("e", "frames", "counter", 1, DEFAULTS, first),
        ("f", "unit", "counter", 1, [["Level", "Error"]], None),
    ]


def test_a_definition_fixes_the_unit_and_dimension_names(spawn):
    definition = {"name": "t", "unit": "s", "type": "gauge", "dimensions": ["A", "B"]}
    worker = spawn(model_metrics=[definition]).loaded()
    worker.predict(b"context.metrics.add_time('t', 1)")
    (metric,) = worker.metrics
    assert (metric["unit"], metric["dimensions"]) == ("Seconds", [["A", "m"], ["B", "Model"]])


def test_bad_values_are_logged_and_dropped(evaluator):
    code = b"""[
        context.metrics.add_counter("kept", 1),
        context.metrics.add_counter("kept", 1, dimensions=[Dimension("extra", 1)]),
        context.metrics.add_counter("negative", -1),
        context.metrics.add_time("nan", float("nan")),
        context.metrics.add_time("text", "soon"),
        context.metrics.add_counter("huge", 1, dimensions=[Dimension("a", "b" * 2**20)]),
    ]"""
    assert evaluator.predict(code).status == 200
    assert [metric["name"] for metric in evaluator.metrics] == ["kept"]
    dropped = re.findall(r"Dropped metric (\w+)", evaluator.stdout())
    assert dropped == ["kept", "negative", "nan", "text", "huge"]


def test_a_batch_s_metrics_share_a_frame_until_it_is_full(evaluator):
    code = "[context.metrics.add_counter('n', n) for n in range({})]"
    evaluator.predict(code.format(20_000).encode())
    assert [metric["value"] for metric in evaluator.metrics] == list(range(20_000))

    evaluator.send(Request(code.format(3).encode()))
    kind, _, payload = evaluator.read_frame()
    assert (kind, len(json.loads(payload))) == (METRICS, 3)


def test_a_failed_batch_keeps_its_metrics(evaluator):
    evaluator.batch_failure(Request(b"[context.metrics.add_error('oops', 1), 1 / 0]"))
    assert [metric["name"] for metric in evaluator.metrics] == ["oops"]


def test_outside_a_batch_metrics_are_sent_at_once(spawn):
    source = """
        import signal
        def handle(data, context):
            if data is None:
                context.metrics.add_counter("loading", 1)
                signal.signal(signal.SIGUSR1, lambda *_: context.metrics.add_counter("idle", 1))
            return data and [1]
    """
    worker = spawn(source).loaded()
    assert uuid.UUID(worker.metrics[0]["request_id"]).version == 4
    worker.predict()
    worker.process.send_signal(signal.SIGUSR1)
    kind, _, payload = worker.read_frame()
    assert (kind, json.loads(payload)[0]["name"]) == (METRICS, "idle")


def test_threads_do_not_write_into_an_answer(spawn):
    source = """
        import threading
        def handle(data, context):
            def report():
                for _ in range(2000):
                    context.metrics.add_counter("n", 1)
            if data is None:
                for _ in range(3):
                    threading.Thread(target=report).start()
            return [bytes(1_000_000)]
    """
    worker = spawn(source).loaded()
    while len(worker.metrics) < 6000:
        assert worker.predict().body.count(0) == 1_000_000
    assert len(worker.metrics) == 6000


def test_a_store_s_metrics_reach_the_server(spawn):
    source = """
        from ts.metrics.metrics_store import MetricsStore
        from ts.service import emit_metrics
        def handle(data, context):
            store = MetricsStore({0: "id"}, "m")
            store.add_size("weights", 3)
            emit_metrics(store.store)
    """
    (metric,) = spawn(source).loaded().metrics
    assert (metric["name"], metric["unit"], metric["request_id"]) == ("weights", "Megabytes", "id")


def test_outside_a_worker_metrics_are_logged(caplog):
    caplog.set_level(logging.INFO)
    store, dimensions = MetricsStore({0: "a", 1: "b"}, "m"), [Dimension("Step", "one")]
    store.add_time("Wait", 2.5, dimensions=dimensions)
    assert (caplog.messages, len(dimensions)) == ([], 1)
    emit_metrics(store.store)
    start = "[METRICS]Wait.Milliseconds:2.5|#Step:one,ModelName:m,Level:Model|#type:GAUGE|"
    assert re.fullmatch(re.escape(start) + r"#hostname:[^,]+,\d+,a,b", caplog.messages[0])


def test_definitions(caplog):
    caplog.set_level(logging.INFO)
    metrics = MetricsCache(Context("m", ".", None, 1, None, "0.12.0"))
    metric = metrics.add_metric_to_cache("h", "B", ["Kind"], MetricTypes.HISTOGRAM)
    assert metrics.get_metric("h", MetricTypes.HISTOGRAM) is metric
    metric.add_or_update(1, ["a"])
    metric.update(2, dimensions=[Dimension("Sort", "b")])
    assert [line.partition("|#type:HISTOGRAM")[0] for line in caplog.messages] == [
        "[METRICS]h.Bytes:1|#Kind:a",
        "[METRICS]h.Bytes:2|#Sort:b",
    ]
    with pytest.raises(errors.MetricsCacheKeyError):
        metrics.get_metric("h")
    with pytest.raises(errors.MetricsCacheTypeError):
        metrics.add_metric_to_cache("h", "B", "Kind")
    with pytest.raises(errors.MetricsCacheValueError):
        metrics.add_time("t", 1, unit="h")
    with pytest.raises(ValueError, match="kB"):
        metrics.add_size("s", 1, unit="TB")
