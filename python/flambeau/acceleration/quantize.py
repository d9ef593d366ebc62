"""Rewrite an ONNX graph's matrix products to run in 8-bit integers.

ONNX Runtime's own dynamic quantization uses one scale for a whole batch, so a request's answer
would depend on the other requests in its batch. Here each row, such as a token, has its own scale.
The exception is the output of a layer norm, whose rows are all of about one size. It has a fixed
scale, which saves several passes over the data.

A few of a transformer's channels are far larger than the rest, and would use up the 8 bits. So the
largest stay in float32, as in LLM.int8. Each of the others is divided by a factor that the weights
take on instead, as in SmoothQuant.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from flambeau.acceleration.graph import Array, GraphWriter, attributes_of, has_subgraphs, readers_of

_SIDE_MIN = 64  # A smaller product gains less than quantizing its input costs.
_MICROSOFT = "com.microsoft"
_ZERO = 128  # The fast kernels take unsigned inputs, so this value stands for 0.
_DEVIATIONS = 5  # A fixed scale covers at least this many standard deviations.
_FLOAT_CHANNELS = 16
_OUTLIER_RATIO = 5  # Rows that scale themselves need no float32 channel below this many medians.
_BLOCKS_OPSET = 21  # From this version on, QuantizeLinear takes a scale for each row.
_SMOOTHING = 0.5  # The share of a channel's imbalance that moves into the weights


class Product(NamedTuple):
    """One or two nodes that compute `source @ weights + bias`."""

    source: str
    outputs: tuple[str, ...]  # Each node's. The last is the result.
    weights: Array
    bias: Array | None
    is_normalized: bool  # Whether `source` comes from a layer norm


def find_products(model: onnx.ModelProto) -> dict[str, list[Product]]:
    """The products with constant weights, by the name of the tensor that they multiply."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    normalized = {n.output[0] for n in model.graph.node if n.op_type == "LayerNormalization"}
    readers, is_opaque = readers_of(model.graph), has_subgraphs(model.graph)
    results = {each.name for each in model.graph.output}

    def vector(name: str, size: int) -> Array | None:
        is_vector = name in constants and list(constants[name].dims) == [size]
        return numpy_helper.to_array(constants[name]) if is_vector else None

    found: dict[str, list[Product]] = {}
    for node in model.graph.node:
        if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in constants:
            continue
        options = attributes_of(node)
        if options.get("transA") or (options.get("alpha", 1), options.get("beta", 1)) != (1, 1):
            continue
        weights = numpy_helper.to_array(constants[node.input[1]])
        if weights.ndim != 2 or weights.dtype != np.float32 or min(weights.shape) < _SIDE_MIN:
            continue
        weights = weights.T if options.get("transB") else weights
        source, outputs, bias = node.input[0], [node.output[0]], None
        after = readers.get(outputs[0], [])
        if len(node.input) > 2:
            if (bias := vector(node.input[2], weights.shape[1])) is None:
                continue
        elif [n.op_type for n in after] == ["Add"] and not (is_opaque or outputs[0] in results):
            other = after[0].input[after[0].input[0] == outputs[0]]
            if (bias := vector(other, weights.shape[1])) is not None:
                outputs.append(after[0].output[0])
        product = Product(source, tuple(outputs), weights, bias, source in normalized)
        found.setdefault(source, []).append(product)
    return found


class Layer:
    """The products of one input, such as attention's query, key and value, in integers."""

    def __init__(self, products: list[Product], rows: Array) -> None:
        """`rows` are samples of the input."""
        self.products = products
        input_sizes = np.abs(rows).max(axis=0)
        weight_sizes = np.max([np.abs(each.weights).max(axis=1) for each in products], axis=0)
        is_normalized = products[0].is_normalized
        is_even = input_sizes.max() < _OUTLIER_RATIO * np.median(input_sizes) and not is_normalized
        self.outliers = np.sort(np.argsort(-input_sizes)[: 0 if is_even else _FLOAT_CHANNELS])
        # A channel that the samples left quiet may not be quiet for real inputs.
        input_sizes = np.maximum(input_sizes, max(np.median(input_sizes), 1e-6))
        weight_sizes = np.maximum(weight_sizes, max(np.median(weight_sizes), 1e-6))
        self.factors = (weight_sizes ** (1 - _SMOOTHING) / input_sizes**_SMOOTHING).astype("f")
        inverses = 1 / self.factors
        self.factors[self.outliers] = inverses[self.outliers] = 0
        self.integers = [_to_integers(each.weights * inverses[:, None]) for each in products]
        #: The value of one integer step of the smoothed input, unless each row has its own.
        self.step = _fixed_step(rows * self.factors) if is_normalized else None


def _fixed_step(rows: Array) -> float:
    """Larger values are cut off, so the range must also cover what a few samples did not reach."""
    spread = _DEVIATIONS * np.sqrt(np.square(rows).mean())
    return float(max(np.abs(rows).max(), spread, 1e-30)) / 127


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
    products = [
        (layers[name], i, p) for name in chosen for i, p in enumerate(layers[name].products)
    ]
    starts = {product.outputs[0]: (layer, index) for layer, index, product in products}
    replaced = {output for _, _, product in products for output in product.outputs}
    for node in model.graph.node:
        if node.output[0] in starts:
            writer.multiply(*starts[node.output[0]])
        elif node.output[0] not in replaced:
            writer.keep(node)
    if all(each.domain != _MICROSOFT for each in copy.opset_import):
        copy.opset_import.append(helper.make_opsetid(_MICROSOFT, 1))
    return copy


class _Writer(GraphWriter):
    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model, "int8")
        self._inputs: dict[str, tuple[str, str, str]] = {}
        self._zero = self.constant(np.array(_ZERO, np.uint8))

    def multiply(self, layer: Layer, index: int) -> None:
        product = layer.products[index]
        if product.source not in self._inputs:
            self._inputs[product.source] = self._quantize(product.source, layer)
        integers, steps, outliers = self._inputs[product.source]
        weights, scales = map(self.constant, layer.integers[index])
        bias = [] if product.bias is None else [self.constant(product.bias)]
        if layer.step is None:
            operands = (integers, weights, self.floats(1), scales, self._zero)
            result = self.node("MatMulIntegerToFloat", *operands, domain=_MICROSOFT)
            result = self.node("Mul", result, steps)
            if bias:
                result = self.node("Add", result, *bias)
        else:
            operands = (integers, weights, steps, scales, self._zero)
            result = self.node("MatMulIntegerToFloat", *operands, "", *bias, domain=_MICROSOFT)
        if outliers:
            exact = self.node("MatMul", outliers, self.constant(product.weights[layer.outliers]))
            self.node("Add", result, exact)
        self.name_result(product.outputs[-1])

    def _quantize(self, source: str, layer: Layer) -> tuple[str, str, str]:
        """The names of the input as integers, of their steps, and of any float32 channels."""
        outliers = ""
        if len(layer.outliers):
            outliers = self.node("Gather", source, self.constant(layer.outliers), axis=-1)
        smooth = self.node("Mul", source, self.constant(layer.factors))
        if layer.step is not None:
            step = self.floats(layer.step)
            return self.node("QuantizeLinear", smooth, step, self._zero), step, outliers
        lowest = self.node("Neg", self._reduce("ReduceMin", smooth))
        sizes = self.node("Max", self._reduce("ReduceMax", smooth), lowest)
        steps = self.node("Mul", self.node("Max", sizes, self.floats(1e-30)), self.floats(1 / 127))
        if self.opset >= _BLOCKS_OPSET:
            zeros = self.node("Expand", self._zero, self.node("Shape", steps))
            block = {"axis": -1, "block_size": len(layer.factors)}
            return self.node("QuantizeLinear", smooth, steps, zeros, **block), steps, outliers
        scaled = self.node("Mul", smooth, self.node("Reciprocal", steps))
        return self.node("QuantizeLinear", scaled, self.floats(1), self._zero), steps, outliers

    def _reduce(self, operator: str, source: str) -> str:
        if self.opset < 18:
            return self.node(operator, source, axes=[-1])
        return self.node(operator, source, self.integers([-1]))
