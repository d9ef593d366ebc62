"""`MicroBatching` and `import_class`, used as a handler's own tests would use them."""

import collections
import threading

import pytest

from support.waiting import PATIENCE_S
from ts.context import Context, RequestProcessor
from ts.handler_utils.micro_batching import MicroBatching
from ts.handler_utils.utils import import_class
from ts.metrics.metrics_store import MetricsStore
from ts.torch_handler.base_handler import BaseHandler


class Sliced(BaseHandler):
    def __init__(self):
        super().__init__()
        self.handle = MicroBatching(self, 2)

    def preprocess(self, data):
        return data

    def inference(self, data):
        return [(value, self.handle.get_micro_batch_idx()) for value in data]

    def postprocess(self, data):
        return data

    def describe_handle(self):
        return "described"


@pytest.fixture
def handler():
    handler = Sliced()
    yield handler
    handler.handle.shutdown()


def run(handler, data, **headers):
    context = Context("m", ".", None, 8, None, "0", metrics=MetricsStore({0: "id"}, "m"))
    context.request_processor = [RequestProcessor(headers)]
    return handler.handle(data, context)


def test_slices_are_joined_in_order_though_they_finish_out_of_it(handler):
    last_is_done = threading.Event()

    def preprocess(data):
        assert data != ["a", "b"] or last_is_done.wait(PATIENCE_S)
        return data

    def postprocess(data):
        if data == [("e", 2)]:
            last_is_done.set()
        return data

    handler.preprocess, handler.postprocess = preprocess, postprocess
    handler.handle.parallelism = {"preprocess": 2}
    assert run(handler, list("abcde")) == [("a", 0), ("b", 0), ("c", 1), ("d", 1), ("e", 2)]
    assert handler.handle.parallelism == {"preprocess": 2, "inference": 1, "postprocess": 1}
    assert handler.handle.get_micro_batch_idx() is None


def test_settings_can_change_between_batches(handler):
    assert run(handler, list("ab")) == [("a", 0), ("b", 0)]
    together = threading.Barrier(3, timeout=PATIENCE_S)
    handler.preprocess = lambda data: (together.wait(), data)[1]
    handler.handle.micro_batch_size = 1
    handler.handle.parallelism = {"preprocess": 3}
    assert run(handler, list("abc")) == [("a", 0), ("b", 1), ("c", 2)]


def test_an_error_in_a_step_is_raised_and_the_next_batch_runs(handler):
    handler.preprocess = lambda data: [1 // value for value in data]
    with pytest.raises(ZeroDivisionError):
        run(handler, [1, 0, 1])
    assert run(handler, [1]) == [(1, 0)]


def test_results_cannot_slip_from_one_slice_to_another(handler):
    handler.postprocess = lambda data: ["x"] * (3 - len(data))
    with pytest.raises(ValueError, match="one result for each row"):
        run(handler, list("abc"))


def test_a_description_bypasses_the_slices(handler):
    assert run(handler, [{}], describe="True") == ["described"]


def test_import_class():
    assert import_class("collections.Counter") is collections.Counter
    assert import_class("abc.Sized", "collections") is collections.abc.Sized
    for name in ("", "Counter", "collections.Absent", "absent_module.Counter"):
        with pytest.raises(ImportError):
            import_class(name)
