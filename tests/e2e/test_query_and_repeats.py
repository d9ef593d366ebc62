"""What the context offers beyond a request's row: the URL's query, and inputs that share a name."""

import pytest

from support.client import multipart
from support.http2 import Http2
from support.oip import JSON
from support.workflows import write_workflow

HANDLER = """
def handle(data, context):
    return data and [
        {
            "row": repr(row),
            "query": context.get_query_parameters(index),
            "repeated": repr(context.get_repeated_inputs(index)),
            "headers": sorted(context.get_all_request_header(index)),
        }
        for index, row in enumerate(data)
    ]
"""


@pytest.fixture(scope="module")
def server(module_site):
    module_site.add_model("one", HANDLER)
    module_site.add_model("pair", HANDLER, config={"batchSize": 2, "maxBatchDelay": 600_000})
    return module_site.torchserve("--models", "all")


def test_the_query_changes_neither_the_row_nor_the_headers(server):
    target = "/predictions/one?k=1&tag=a+b&tag=%C3%A9%00&empty=&flag&bad=%zz"
    query = {"k": ["1"], "tag": ["a b", "é\0"], "empty": [""], "flag": [""], "bad": ["%zz"]}
    without = server.predict("one", b"x").ok()
    assert (without["query"], without["repeated"]) == ({}, "{}")
    assert server.inference.post(target, b"x").ok() == {**without, "query": query}
    with Http2(server.ports.inference) as client:
        assert client.request("POST", target, b"x").ok()["query"] == query


def test_each_request_of_a_batch_has_its_own(server):
    large = b"L" * 200_000  # It goes through shared memory.
    form = multipart(
        ("file", large, "image/png"), ("a", b"0"), ("file", b"[2]", "application/json")
    )
    first = server.inference.begin("POST", "/predictions/pair?k=1", *form)
    second = server.inference.post("/predictions/pair?k=2", b"3", JSON).ok()
    assert (second["query"], second["repeated"]) == ({"k": ["2"]}, "{}")
    answer = first.result().ok()
    assert answer["query"] == {"k": ["1"]}
    assert answer["row"] == repr({"file": [2], "a": bytearray(b"0")})
    assert answer["repeated"] == repr({"file": [bytearray(large), [2]]})


def test_a_later_node_of_a_workflow_sees_the_query(module_site, server):
    functions = HANDLER + "first = last = handle\n"
    write_workflow(module_site.store / "flow.war", {"first": ["last"]}, functions=functions)
    server.management.post("/workflows?url=flow.war").ok()
    assert server.inference.post("/wfpredict/flow?k=1", b"x").ok()["query"] == {"k": ["1"]}
