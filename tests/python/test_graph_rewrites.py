"""The rewrites that make an exported graph faster must leave its answers as they are."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from flambeau.acceleration import tuning
from flambeau.acceleration.attention import without_head_copies
from flambeau.acceleration.calls import split_call
from flambeau.acceleration.engine import Engine, compile_for_host
from flambeau.acceleration.offer import Call, Offer
from flambeau.acceleration.trial import Trial
from flambeau.acceleration.winograd import with_winograd


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def declare(name, shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def model_of(nodes, shape, constants, shapes=None):
    graph = helper.make_graph(
        nodes,
        "test",
        [declare("x", shape)],
        [declare("y", None)],
        [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
        value_info=[declare(*each) for each in (shapes or {}).items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 23)])


def run(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def operators(model):
    return [node.op_type for node in model.graph.node]


def convolution(channels=64, has_bias=True, **options):
    constants = {"w": noise(80, channels // options.get("group", 1), 3, 3) / 24}
    constants |= {"b": noise(80)} if has_bias else {}
    node = helper.make_node("Conv", ["x", *constants], ["y"], **{"pads": [1] * 4, **options})
    return model_of([node], ["n", channels, "h", "w"], constants)


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("usual_side", [14, 56], ids=["tiles of 2", "tiles of 4"])
def test_winograd_gives_the_convolution_at_every_size(usual_side, has_bias):
    model = convolution(has_bias=has_bias)
    rewritten = with_winograd(model, [(1, 64, usual_side, usual_side)])
    assert "Conv" not in operators(rewritten)
    for batch, height, width in [(1, 1, 1), (1, 28, 28), (3, 7, 18), (2, 13, 4), (1, 2, 31)]:
        x = noise(batch, 64, height, width)
        np.testing.assert_allclose(run(rewritten, x), run(model, x), atol=5e-5)


@pytest.mark.parametrize(
    "options",
    [{"strides": [2, 2]}, {"dilations": [2, 2]}, {"pads": [0] * 4}, {"group": 2, "channels": 128}],
    ids=str,
)
def test_winograd_leaves_other_convolutions(options):
    shape = (1, options.get("channels", 64), 56, 56)
    assert with_winograd(convolution(**options), [shape]) is None


def test_winograd_leaves_what_is_too_small_to_gain():
    assert with_winograd(convolution(), [(1, 64, 7, 7)]) is None
    assert with_winograd(convolution(channels=8), [(1, 8, 56, 56)]) is None


def attention(split, split_shape):
    swap = {"perm": [0, 2, 1, 3]}
    nodes = [
        helper.make_node("Reshape", ["x", "split"], ["parts"]),
        helper.make_node("Transpose", ["parts"], ["heads"], **swap),
        helper.make_node("Attention", ["heads"] * 3, ["mixed"], is_causal=1),
        helper.make_node("Transpose", ["mixed"], ["back"], **swap),
        helper.make_node("Shape", ["x"], ["size"]),
        helper.make_node("Reshape", ["back", "size"], ["joined"]),
        helper.make_node("Neg", ["joined"], ["y"]),
    ]
    shapes = {"parts": split_shape, "back": split_shape, "joined": ["n", "t", 12]}
    return model_of(nodes, ["n", "t", 12], {"split": split}, shapes)


def test_attention_splits_its_own_heads():
    model = attention([0, 0, 3, 4], ["n", "t", 3, 4])
    rewritten = without_head_copies(model)
    assert "Transpose" not in operators(rewritten)
    for x in (noise(1, 1, 12), noise(2, 9, 12)):
        np.testing.assert_allclose(run(rewritten, x), run(model, x), atol=1e-6)


def test_attention_over_windows_of_a_text_is_left():
    assert without_head_copies(attention([-1, 8, 3, 4], ["windows", 8, 3, 4])) is None


def wrong_rewrite(model, _):
    return convolution(has_bias=False)


def failing_rewrite(model, _):
    raise ValueError("an operator that the rewrite does not expect")


@pytest.mark.parametrize(
    ("rewrite", "gain", "is_kept"),
    [
        (with_winograd, 1.2, True),
        (with_winograd, 1.0, False),
        (wrong_rewrite, 1.2, False),
        (failing_rewrite, 1.2, False),
    ],
)
def test_a_rewrite_is_kept_only_if_right_and_faster(tmp_path, monkeypatch, rewrite, gain, is_kept):
    monkeypatch.setattr(tuning, "with_winograd", rewrite)
    monkeypatch.setattr(tuning, "speedup", lambda *_: gain)
    graph, module = convolution(), torch.nn.Conv2d(64, 80, 3, padding=1).requires_grad_(False)
    for parameter, tensor in zip(module.parameters(), graph.graph.initializer, strict=True):
        parameter.copy_(torch.tensor(numpy_helper.to_array(tensor)))
    form, inputs = split_call(Call((torch.tensor(noise(1, 64, 28, 28)),), {}))
    source = tmp_path / "export" / "model.onnx"
    source.parent.mkdir()
    onnx.save(graph, source)
    compile_for_host(source, tmp_path)

    best = tuning.tune(Trial(Offer(module), form, [inputs]), [inputs], source, tmp_path)
    compiled = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    assert ["MatMul" in operators(each) for each in (best, compiled)] == [is_kept] * 2
    assert torch.allclose(Engine(tmp_path, 1).run(inputs)[0], module(*inputs), atol=5e-5)
