"""Failing one request of a batch."""

import pytest

from flambeau.batch.failures import fail_request
from flambeau.context import Context, RequestProcessor
from flambeau.errors import PredictionException


@pytest.fixture
def context():
    context = Context("model", ".", None, 2, None, "1")
    context.request_processor = [RequestProcessor({}), RequestProcessor({})]
    return context


@pytest.mark.parametrize(
    ("error", "given", "expected"),
    [
        (PredictionException("No", 422), {}, (422, "No", "PredictionException")),
        (KeyError("private"), {}, (503, "Prediction failed", "KeyError")),
        (MemoryError(), {}, (507, "Out of resources", "MemoryError")),
        (
            OSError("private"),
            {"status": 400, "message": "a\0\ud800"},
            (400, r"a\x00\ud800", "OSError"),
        ),
    ],
)
def test_only_that_request_gets_the_failure(context, error, given, expected):
    fail_request(context, 1, error, **given)
    assert [processor.failure for processor in context.request_processor] == [None, expected]


def test_the_first_failure_stands(context):
    fail_request(context, 0, PredictionException("Bad input", 400))
    fail_request(context, 0, TypeError())
    assert context.request_processor[0].failure.status == 400


def test_without_a_server_the_error_is_raised():
    with pytest.raises(KeyError):
        fail_request(None, 0, KeyError())
