"""In async mode each batch is a task with its own context, answer and end."""

import json

import pytest

from .fake_core import BATCH_FAILED, Request

# Each batch's body is the expression of its answer.
HANDLER = """
    import ast, asyncio, collections, inspect, itertools, sys, threading
    from ts.handler_utils.utils import send_intermediate_predict_response

    class Handler:
        def initialize(self, context):
            self.loop = asyncio.get_event_loop()
            self.loop.run_until_complete(asyncio.sleep(0))
            self.events = collections.defaultdict(asyncio.Event)
            context.cache, context.lock = [], threading.Lock()

        async def handle(self, data, context):
            def send(chunk):
                send_intermediate_predict_response([chunk], context.request_ids, "", 200, context)
            code = compile(bytes(data[0]["body"]), "", "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            value = eval(code, {**globals(), **vars(self), "context": context, "send": send})
            return [await value if inspect.iscoroutine(value) else value]
"""


@pytest.fixture
def worker(spawn):
    return spawn(HANDLER, mode="async").loaded()


def start(worker, expression):
    request = Request(expression.encode())
    worker.send(request)
    return request


def answer(worker):
    number = worker.read_select()
    (result,) = worker.read_results()
    return number, result


def test_batches_finish_in_any_order_each_with_its_own_context(worker):
    mark = "context.cache.append({0}), context.set_response_header(0, 'x', {0})"
    report = "context.metrics.add_counter('n', 1), [context.get_request_id(), context.cache]"
    slow = start(worker, f"({mark.format(1)}, await events[0].wait(), {report})[-1]")
    fast = start(worker, f"({mark.format(2)}, events[0].set(), {report})[-1]")
    for number, request in ((1, fast), (0, slow)):
        selected, result = answer(worker)
        assert (selected, result.item_id) == (number, request.item_id)
        assert result.json() == [request.request_id, [number + 1]]
        assert result.headers == {"x": str(number + 1)}
    assert [metric["request_id"] for metric in worker.metrics] == [fast.request_id, slow.request_id]


def test_the_loop_of_initialize_serves(worker):
    start(worker, "asyncio.get_running_loop() is loop")
    assert answer(worker)[1].json() is True


def test_an_error_fails_only_its_batch(worker):
    start(worker, "await events[0].wait()")
    start(worker, "1 / 0")
    assert worker.read_select() == 1
    assert json.loads(worker.expect(BATCH_FAILED)[1])["cause"] == "ZeroDivisionError"
    start(worker, "events[0].set()")
    assert {answer(worker)[0] for _ in range(2)} == {0, 2}


def test_chunks_name_their_batch(worker):
    start(worker, "(send('a'), await events[0].wait(), send('c'))")
    start(worker, "(send('b'), events[0].set(), await events[1].wait())")
    received = [(worker.read_select(), worker.read_chunks()[0].body) for _ in range(3)]
    assert received == [(0, b"a"), (1, b"b"), (0, b"c")]


@pytest.mark.parametrize(
    "endless",
    ["(send('a'), await events[0].wait())", "any(send('a') for _ in itertools.count())"],
    ids=["awaiting", "never awaiting"],
)
def test_a_cancelled_batch_stops_and_is_still_answered(worker, endless):
    request = start(worker, endless)
    assert (worker.read_select(), worker.read_chunks()[0].body) == (0, b"a")
    worker.cancel(request)
    assert worker.skip_chunks()[0].item_id == request.item_id
    start(worker, "len(asyncio.all_tasks())")
    number, result = answer(worker)
    assert (number, result.json()) == (1, 1)
    assert "Traceback" not in worker.stderr()


def test_a_coroutine_function_is_a_handler(spawn):
    source = "async def handle(data, context):\n    return [row['body'] for row in data]"
    worker = spawn(source, mode="async").loaded()
    start(worker, "hello")
    assert answer(worker)[1].body == b"hello"
    assert worker.stderr() == ""
    worker.socket.shutdown(1)
    assert worker.process.wait(90) == 0
