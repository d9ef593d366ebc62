"""The server's memory stays within the bound that docs/reliability.md states.

Under the sanitizers the same loads run, but the figures mean nothing and are not checked.
"""

import contextlib
import resource
import socket
import struct

import grpc
import pytest

from support import handlers, wait_until
from support.ports import HOST
from support.raw import encode_request
from support.rpc import Channel, oip

KIB = 1024
MIB = 1024 * KIB
BASE_BYTES = 32 * MIB
IDLE_CONNECTION_BYTES = 2 * KIB
REQUEST_BYTES_MAX = 6_553_500
BUFFERED_BYTES_MAX = 1024 * MIB
IDLE_CLIENTS = 10_000
UPLOADERS = 200

MEASURE = """
def handle(data, context):
    return data and [len(row["body"]) for row in data]
"""


def held_bytes(server):
    return sum(map(server.process.memory_bytes, ("RssAnon", "RssShmem")))


def wait_for_buffered_bytes(server, count):
    wait_until(lambda: server.metric("flambeau_buffered_bytes") >= count, "the bodies to arrive")


def assert_peak_below(server, bound):
    if not server.process.is_sanitized():
        peak = server.process.memory_bytes("VmHWM")
        print(f"peak {peak / MIB:.1f} MiB, bound {bound / MIB:.1f} MiB")
        assert peak < bound


@pytest.fixture
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < IDLE_CLIENTS + 2000:
        pytest.skip("the hard limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def open_idle_connection(server):
    connection = socket.create_connection((HOST, server.inference.port))
    # Closing then resets it, which does not keep its port taken for a minute.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return connection


@pytest.mark.usefixtures("many_descriptors")
def test_ten_thousand_idle_clients_and_two_hundred_full_bodies(site):
    site.add_model("measure", MEASURE)
    server = site.torchserve("--models", "all", properties={"job_queue_size": UPLOADERS})
    bound = BASE_BYTES + IDLE_CLIENTS * IDLE_CONNECTION_BYTES
    request = encode_request("POST", "/predictions/measure", bytes(REQUEST_BYTES_MAX))
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_CLIENTS // 100):
            for _ in range(100):
                stack.enter_context(open_idle_connection(server))
            assert server.inference.get("/ping").status == 200
        assert server.metric("flambeau_connections") > IDLE_CLIENTS
        assert_peak_below(server, bound)

        # Each keeps its last byte back, so that all of the bodies are in the server at once.
        uploaders = [stack.enter_context(server.connect()) for _ in range(UPLOADERS)]
        room = BUFFERED_BYTES_MAX // REQUEST_BYTES_MAX
        for number, connection in enumerate(uploaders):
            if number == room:
                wait_for_buffered_bytes(server, room * (REQUEST_BYTES_MAX - 1))
            connection.socket.sendall(memoryview(request)[:-1])
            assert server.inference.get("/ping").status == 200
        for connection in uploaders[room:]:
            assert "max_buffered_size" in connection.read_reply().error()[2]
        for connection in uploaders[:room]:
            connection.send(request[-1:])
        for connection in uploaders[:room]:
            assert server.inference.get("/ping").status == 200
            assert connection.read_reply().ok() == REQUEST_BYTES_MAX
        assert_peak_below(server, bound + BUFFERED_BYTES_MAX)
    wait_until(lambda: server.metric("flambeau_buffered_bytes") < MIB, "the bodies to be freed")


def test_memory_is_given_back_from_between_bodies_that_are_still_held(site):
    site.add_model("measure", MEASURE)
    server = site.torchserve("--models", "all")
    if server.process.is_sanitized():
        pytest.skip("the sanitizer has its own allocator")
    # From now on, glibc serves bodies of up to this size from its heap.
    server.predict("measure", bytes(REQUEST_BYTES_MAX)).ok()
    request = encode_request("POST", "/predictions/measure", bytes(3 * MIB))
    with contextlib.ExitStack() as stack:
        uploaders = [stack.enter_context(server.connect()) for _ in range(40)]
        for connection in uploaders:
            connection.send(request[:-1])
        wait_until(lambda: held_bytes(server) > 115 * MIB, "the bodies")
        for connection in uploaders[::2]:
            connection.close()
        bound = BASE_BYTES + 20 * 3 * MIB
        wait_until(lambda: held_bytes(server) < bound, "memory to fall")


def test_an_echo_holds_its_request_and_its_answer_and_no_copy(site):
    site.add_model("echo", handlers.ECHO)
    limits = {"max_request_size": 100 * MIB, "max_response_size": 100 * MIB}
    server = site.torchserve("--models", "all", properties=limits)
    for size in (MIB, 10 * MIB, 100 * MIB):
        assert len(server.predict("echo", bytes(size)).body) == size
        assert_peak_below(server, BASE_BYTES + 2 * size)


TENSOR_ECHO = "def handle(data, context): return data"
AS_ARRAYS = {"serviceEnvelope": "tensors"}


def model_infer(datatype, count, raw=(), **contents):
    tensor = {"name": "x", "datatype": datatype, "shape": [count], "contents": contents or None}
    return oip.ModelInferRequest(model_name="model", inputs=[tensor], raw_input_contents=raw)


def test_a_raw_tensor_over_grpc_is_held_once_in_each_direction(site):
    site.add_model("model", TENSOR_ECHO, config=AS_ARRAYS)
    limits = {"max_request_size": 101 * MIB, "max_response_size": 101 * MIB}
    server = site.torchserve("--models", "all", properties=limits)
    raw = bytes(range(256)) * (100 * MIB // 256)
    with Channel(server.ports.grpc_inference) as channel:
        answer = channel.oip.ModelInfer(model_infer("UINT8", len(raw), [raw]))
    assert answer.raw_output_contents[0] == raw
    assert_peak_below(server, BASE_BYTES + 2 * len(raw))


def test_typed_contents_that_grow_eightfold_stay_within_the_bound(site):
    handler = "def handle(data, context): return data and [{'y': r['x'][:3]} for r in data]"
    site.add_model("model", handler, config=AS_ARRAYS)
    buffered_bytes = 128 * MIB
    server = site.torchserve("--models", "all", properties={"max_buffered_size": buffered_bytes})
    message = model_infer("INT64", 6_000_000, int64_contents=[1] * 6_000_000)
    with Channel(server.ports.grpc_inference) as channel:
        calls = [channel.oip.ModelInfer.future(message) for _ in range(3)]
        served = [call.result() for call in calls if call.code() == grpc.StatusCode.OK]
        refused = [call.details() for call in calls if call.code() != grpc.StatusCode.OK]
    assert served and all(answer.outputs[0].contents.int64_contents == [1] * 3 for answer in served)
    assert all("max_buffered_size" in text for text in refused)
    assert_peak_below(server, BASE_BYTES + buffered_bytes)


def test_a_typed_answer_that_no_limit_has_room_for_is_refused(site):
    handler = (
        "def handle(data, context): return data and [{'y': r['x'].repeat(10**6)} for r in data]"
    )
    site.add_model("model", handler, config=AS_ARRAYS)
    limits = {"max_request_size": MIB, "max_response_size": 2 * MIB, "max_buffered_size": 2 * MIB}
    server = site.torchserve("--models", "all", properties=limits)
    with Channel(server.ports.grpc_inference) as channel:
        answer = channel.oip.ModelInfer(model_infer("INT8", 1, int_contents=[7]))
        assert answer.outputs[0].contents.int_contents == [7] * 10**6
        # In protobuf, each of these takes ten bytes.
        call = channel.oip.ModelInfer.future(model_infer("INT8", 1, int_contents=[-7]))
        assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "raw_input_contents" in call.details()
