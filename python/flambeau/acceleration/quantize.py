"""Rewrite an ONNX graph's matrix products to run in 8-bit integers.

ONNX Runtime's own dynamic quantization uses one scale for a whole batch, so a request's answer
would depend on the other requests in its batch. Here each row, such as a token, has its own scale.

A few of a transformer's channels are far larger than the rest, and would use up the 8 bits. So the
largest stay in float32, as in LLM.int8. Each of the others is divided by a factor that the weights
take on instead, as in SmoothQuant.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Array = Any

_SIDE_MIN = 64  # A smaller product gains less than quantizing its input costs.
_MICROSOFT = "com.microsoft"
_ZERO = 128  # The fast kernels take unsigned inputs, so this value stands for 0.
_FLOAT_CHANNELS = 16
_SMOOTHING = 0.5  # The share of a channel's imbalance that moves into the weights


class Product(NamedTuple):
    """A node that computes `source @ weights + bias`."""

    source: str
    result: str
    weights: Array
    bias: str | None


def find_products(model: onnx.ModelProto) -> dict[str, list[Product]]:
    """The products with constant weights, by the name of the tensor that they multiply."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    found: dict[str, list[Product]] = {}
    for node in model.graph.node:
        if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in constants:
            continue
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if options.get("transA") or (options.get("alpha", 1), options.get("beta", 1)) != (1, 1):
            continue
        weights = numpy_helper.to_array(constants[node.input[1]])
        if weights.ndim == 2 and weights.dtype == np.float32 and min(weights.shape) >= _SIDE_MIN:
            weights = weights.T if options.get("transB") else weights
            bias = node.input[2] if len(node.input) > 2 else None
            found.setdefault(node.input[0], []).append(
                Product(node.input[0], node.output[0], weights, bias)
            )
    return found


class Layer:
    """The products of one input, such as attention's query, key and value, in integers."""

    def __init__(self, products: list[Product], rows: Array) -> None:
        """`rows` are samples of the input."""
        self.products = products
        input_sizes = np.abs(rows).max(axis=0)
        weight_sizes = np.max([np.abs(each.weights).max(axis=1) for each in products], axis=0)
        self.outliers = np.sort(np.argsort(input_sizes)[-_FLOAT_CHANNELS:])
        # A channel that the samples left quiet may not be quiet for real inputs.
        input_sizes = np.maximum(input_sizes, max(np.median(input_sizes), 1e-6))
        weight_sizes = np.maximum(weight_sizes, max(np.median(weight_sizes), 1e-6))
        self.factors = (weight_sizes ** (1 - _SMOOTHING) / input_sizes**_SMOOTHING).astype("f")
        inverses = 1 / self.factors
        self.factors[self.outliers] = inverses[self.outliers] = 0
        self.integers = [_to_integers(each.weights * inverses[:, None]) for each in products]


def _to_integers(weights: Array) -> tuple[Array, Array]:
    """The weights as integers, and each column's scale."""
    scales = np.maximum(np.abs(weights).max(axis=0), 1e-30) / _weight_limit()
    return np.rint(weights / scales).astype(np.int8), scales.astype(np.float32)


@functools.cache
def _weight_limit() -> int:
    """127, or 64 on a CPU without VNNI, whose kernel adds pairs of products in 16 bits."""
    import onnxruntime

    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b"], ["c"])],
        "probe",
        [helper.make_tensor_value_info("a", TensorProto.UINT8, [16, 64])],
        [helper.make_tensor_value_info("c", TensorProto.INT32, [16, 64])],
        [numpy_helper.from_array(np.full((64, 64), 127, np.int8), "b")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    (sums,) = session.run(None, {"a": np.full((16, 64), 255, np.uint8)})
    return 127 if (sums == 64 * 255 * 127).all() else 64


def quantized(
    model: onnx.ModelProto, layers: Mapping[str, Layer], chosen: Collection[str]
) -> onnx.ModelProto:
    """A copy of `model` in which the `chosen` layers run in integers."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    writer = _Writer(copy)
    replaced = {p.result: (name, i) for name in chosen for i, p in enumerate(layers[name].products)}
    for node in model.graph.node:
        if node.output[0] in replaced:
            name, index = replaced[node.output[0]]
            writer.multiply(layers[name], index)
        else:
            copy.graph.node.append(node)
    if all(each.domain != _MICROSOFT for each in copy.opset_import):
        copy.opset_import.append(helper.make_opsetid(_MICROSOFT, 1))
    return copy


class _Writer:
    """Refills a graph's list of nodes. ONNX Runtime later drops the weights that nothing reads."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        del self._graph.node[:]
        self._opset = max(each.version for each in model.opset_import if not each.domain)
        self._count = 0
        self._inputs: dict[str, tuple[str, str, str]] = {}
        self._zero = self._constant(np.array(_ZERO, np.uint8))
        self._step = self._constant(np.array(1 / 127, np.float32))
        self._tiny = self._constant(np.array(1e-30, np.float32))
        self._last_axis = self._constant(np.array([-1], np.int64))

    def multiply(self, layer: Layer, index: int) -> None:
        product = layer.products[index]
        if product.source not in self._inputs:
            self._inputs[product.source] = (
                *self._quantize_rows(product.source, layer.factors),
                self._node("Gather", product.source, self._constant(layer.outliers), axis=-1),
            )
        integers, row_sizes, outliers = self._inputs[product.source]
        weights, scales = map(self._constant, layer.integers[index])
        operands = (integers, weights, self._step, scales, self._zero)
        result = self._node("MatMulIntegerToFloat", *operands, domain=_MICROSOFT)
        result = self._node("Mul", result, row_sizes)
        exact = self._node("MatMul", outliers, self._constant(product.weights[layer.outliers]))
        result = self._node("Add", result, exact)
        if product.bias:
            self._node("Add", result, product.bias)
        self._graph.node[-1].output[0] = product.result

    def _quantize_rows(self, source: str, factors: Array) -> tuple[str, str]:
        """The names of the input as integers, and of each row's largest magnitude."""
        smooth = self._node("Mul", source, self._constant(factors))
        magnitudes = self._node("Abs", smooth)
        if self._opset >= 18:
            sizes = self._node("ReduceMax", magnitudes, self._last_axis)
        else:
            sizes = self._node("ReduceMax", magnitudes, axes=[-1])
        sizes = self._node("Max", sizes, self._tiny)
        unit = self._node("Mul", smooth, self._node("Reciprocal", sizes))
        return self._node("QuantizeLinear", unit, self._step, self._zero), sizes

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._new_name()
        self._graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _constant(self, array: Array) -> str:
        name = self._new_name()
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _new_name(self) -> str:
        self._count += 1
        return f"flambeau_int8_{self._count}"
