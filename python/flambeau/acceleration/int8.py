"""Choose which layers run in int8: all of them, or as many as the agreement allows."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from flambeau.acceleration.agreement import compare
from flambeau.acceleration.calls import Tensors
from flambeau.acceleration.engine import Engine
from flambeau.acceleration.offer import Declined
from flambeau.acceleration.quantize import Layer, find_products, quantized
from flambeau.acceleration.trial import Trial
from flambeau.acceleration.tuning import compile_variant

#: Aim above the cosine that is needed, to leave room for inputs that the trial did not see.
_COSINE_GOAL = 0.992
#: The shares of the layers to try leaving in float32
_FLOAT_SHARES = (0, 0.05, 0.1, 0.15, 0.25, 0.5)
_ROWS_PER_CALL = 256


def compile_int8(
    trial: Trial, samples: list[Tensors], model: onnx.ModelProto, work_folder: Path, folder: Path
) -> dict[str, Any]:
    """Compile the float32 `model` into `folder` in int8. Returns facts for the report."""
    products = find_products(model)
    if not products:
        raise Declined("The model has no large linear layer to run in int8. Try float32.")

    def compiled(variant: onnx.ModelProto) -> Engine:
        return compile_variant(variant, work_folder, folder)

    # Only every other sample sets the scales, so the agreement also covers unseen inputs.
    rows = _record(compiled(_showing(model, products)), samples[::2], list(products))
    layers = {name: Layer(products[name], rows[name]) for name in products}
    by_error = sorted(layers, key=lambda name: -_error(layers[name], rows[name]))
    expected = [trial.digest(each, trial.eager(each)) for each in samples]
    for skipped in sorted({round(share * (len(layers) - 1)) for share in _FLOAT_SHARES}):
        chosen = by_error[skipped:]
        engine = compiled(quantized(model, layers, chosen))
        actual = (trial.digest(each, engine.run(each)) for each in samples)
        if min(each.cosine for each in map(compare, actual, expected)) >= _COSINE_GOAL:
            break
    return {"int8Layers": len(chosen), "float32Layers": skipped}


def _showing(model: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    """A copy of `model` whose outputs are the tensors `names`."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names
    )
    return copy


def _record(engine: Engine, samples: list[Tensors], names: list[str]) -> dict[str, Any]:
    """Some rows of each of the engine's outputs."""
    parts: dict[str, list[Any]] = {name: [] for name in names}
    for sample in samples:
        for name, output in zip(names, engine.run(sample)):
            rows = output.reshape(-1, output.shape[-1]).numpy()
            parts[name].append(rows[:: -(-len(rows) // _ROWS_PER_CALL)].copy())
    return {name: np.concatenate(rows) for name, rows in parts.items()}


def _error(layer: Layer, rows: Any) -> float:
    """The largest squared error that integers cause in a product, as a share of its output."""
    import torch  # Its products keep to one thread, where NumPy's would use every core.

    def multiply(left: Any, right: Any) -> Any:
        return torch.tensor(left, dtype=torch.float32) @ torch.tensor(right, dtype=torch.float32)

    rows = rows[:: -(-len(rows) // _ROWS_PER_CALL)]
    smooth = rows * layer.factors
    steps = layer.step or np.maximum(np.abs(smooth).max(axis=1, keepdims=True), 1e-30) / 127
    rounded = np.rint(smooth / steps) * steps
    errors = []
    for product, (integers, scales) in zip(layer.products, layer.integers):
        exact = multiply(rows, product.weights)
        kept = multiply(rows[:, layer.outliers], product.weights[layer.outliers])
        error = multiply(rounded, integers * scales) + kept - exact
        errors.append(float(error.square().sum() / exact.square().sum().clamp(min=1e-30)))
    return max(errors)
