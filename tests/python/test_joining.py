"""Joining requests into one run of a torch model."""

import torch

from flambeau.handlers.joining import Joiner
from flambeau.tensors.declared import Declared, Signature

ROWS = Signature({"x": Declared("FP32", [-1, -1])}, {"y": Declared("FP32", [-1, -1])})


class Model:
    def __init__(self, function=lambda x: x * 2):
        self.function = function
        self.rows = []

    def __call__(self, inputs):
        self.rows.append(len(inputs["x"]))
        if (inputs["x"] < 0).any():
            raise ValueError("negative")
        return {"y": self.function(inputs["x"])}


def run(joiner, *requests):
    results = joiner.run(
        {i: {"x": torch.tensor(x, dtype=torch.float32)} for i, x in enumerate(requests)}
    )
    return [x["y"].tolist() if isinstance(x, dict) else str(x) for _, x in sorted(results.items())]


def test_requests_are_joined_after_four_trials_and_fail_alone():
    joiner = Joiner(model := Model(), ROWS)
    for _ in range(5):
        assert run(joiner, [[1]], [[2], [3]]) == [[[2]], [[4], [6]]]
    assert model.rows == [3, 1, 2] * 4 + [3]
    model.rows.clear()
    assert run(joiner, [[1]], [[1, 2]], [[3]]) == [[[2]], [[2, 4]], [[6]]]
    assert model.rows == [2, 1]
    assert run(joiner, [[-1]], [[1]]) == ["negative", [[2]]]


def test_equal_requests_do_not_count_as_a_trial():
    joiner = Joiner(Model(lambda x: x / x.max()), ROWS)
    for _ in range(5):
        run(joiner, [[2]], [[2]])
    assert run(joiner, [[1]], [[2]]) == [[[1]], [[1]]]


def test_joining_stops_if_an_output_has_other_rows():
    joiner = Joiner(model := Model(lambda x: x[:1]), ROWS)
    for _ in range(2):
        assert run(joiner, [[1]], [[2]]) == [[[1]], [[2]]]
    assert model.rows == [2, 1, 1, 1, 1]


def test_unknown_shapes_are_not_joined_and_a_reused_output_is_copied():
    buffer = torch.zeros(1, 1)
    joiner = Joiner(model := Model(buffer.copy_), Signature({"x": Declared(None, None)}))
    assert run(joiner, [[1]], [[2]]) == [[[1]], [[2]]]
    assert model.rows == [1, 1]
