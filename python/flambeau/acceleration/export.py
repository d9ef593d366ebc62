"""Turn a torch model into an ONNX file, and say which input shapes the file is valid for."""

from __future__ import annotations

import contextlib
import enum
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch

from flambeau.acceleration.calls import Form, Tensors, split_output
from flambeau.acceleration.shapes import resized

Axis = tuple[int, int]  # The index of an input, and one of its dimensions

_SIZE = re.compile(r"L\['tensors'\]\[(\d+)\]\.size\(\)\[(\d+)\]")


_ATTENTION_OPSET = 23  # The first version of ONNX with an operator for attention


class Style(enum.Enum):
    """The ways to export, from the fastest and most general to the most likely to work."""

    FUSED = enum.auto()  # For any sizes, with attention as one operator
    FLEXIBLE = enum.auto()  # For any sizes
    FIXED = enum.auto()  # For the sample's exact shapes


class Exported(NamedTuple):
    conditions: list[str]  # For a `ShapeRule`.
    free_axes: list[list[Axis]]  # The axes in each group may vary, and always have the same size.


class _Flat(torch.nn.Module):
    """The model as a function from tensors to tensors."""

    def __init__(self, model: torch.nn.Module, form: Form) -> None:
        super().__init__()
        self.model = model
        self.form = form
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        from torch.utils._pytree import tree_leaves

        args, kwargs = self.form.call(tensors)
        # Call `forward` itself. The model's own hooks still run in the worker, around the engine.
        leaves = tree_leaves(self.model.forward(*args, **kwargs))
        return tuple(leaf for leaf in leaves if leaf is not None)


def export(model: Any, form: Form, tensors: Tensors, file: Path, style: Style) -> Exported:
    is_flexible = style is not Style.FIXED
    if is_flexible:
        tensors = _with_two_rows(model, form, tensors)
    if isinstance(model, torch.jit.ScriptModule):
        return _export_script(model, form, tensors, file, is_flexible)
    automatic = torch.export.Dim.AUTO
    sizes = tuple(
        {axis: automatic for axis, size in enumerate(tensor.shape) if is_flexible and size > 1}
        for tensor in tensors
    )
    # Unlike a tracer, this exporter refuses a model that branches on the values in a tensor.
    program = torch.export.export(
        _Flat(model, form), tuple(tensors), dynamic_shapes=(sizes,), strict=False
    )
    exported = _read_limits(program, tensors)
    has_attention = any("dot_product_attention" in str(node.target) for node in program.graph.nodes)
    opset = _ATTENTION_OPSET if style is Style.FUSED and has_attention else None
    converted: Any = torch.onnx.export(program, dynamo=True, verbose=False, opset_version=opset)
    converted.save(file, external_data=True)
    return exported


def _with_two_rows(model: Any, form: Form, tensors: Tensors) -> Tensors:
    """The exporter takes a size of 1 for a constant, so give it a larger batch if possible."""
    doubled = [resized(t, 0, 2) if t.dim() and len(t) == 1 else t for t in tensors]
    with contextlib.suppress(Exception):
        args, kwargs = form.call(doubled)
        split_output(model.forward(*args, **kwargs))
        return doubled
    return tensors


def _read_limits(program: Any, tensors: Tensors) -> Exported:
    """What the exporter assumed about sizes. ONNX keeps none of it, so the worker has to check."""
    conditions = [_SIZE.sub(r"s[\1][\2]", guard) for guard in program._guards_code]
    groups: dict[Any, list[Axis]] = {}
    nodes = {node.name: node for node in program.graph.nodes}
    for index, name in enumerate(program.graph_signature.user_inputs):
        for axis, size in enumerate(nodes[name].meta["val"].shape):
            symbol = size if isinstance(size, int) else size.node.expr
            if isinstance(symbol, int) or symbol.is_number:
                conditions.append(f"s[{index}][{axis}] == {symbol}")
            else:
                groups.setdefault(symbol, []).append((index, axis))
    for symbol, axes in groups.items():
        first, *others = (f"s[{index}][{axis}]" for index, axis in axes)
        conditions += [f"{first} == {other}" for other in others]
        if bounds := program.range_constraints.get(symbol):
            # The exporter gives 2 as the least of every size. The trial checks a size of 1.
            if bounds.lower > 2:
                conditions.append(f"{first} >= {bounds.lower}")
            if math.isfinite(float(bounds.upper)):
                conditions.append(f"{first} <= {bounds.upper}")
    return _with_one_batch(Exported(conditions, list(groups.values())), tensors)


def _with_one_batch(exported: Exported, tensors: Tensors) -> Exported:
    """Join the groups of the inputs' first axes, where the sample's sizes are equal.

    The exporter does not learn that a mask has as many rows as the tokens that it is applied to.
    Varied on its own, neither would be a valid input.
    """
    conditions, others = list(exported.conditions), []
    batches: dict[int, list[Axis]] = {}
    for axes in exported.free_axes:
        index, axis = axes[0]
        if axis > 0:
            others.append(axes)
        elif (batch := batches.setdefault(len(tensors[index]), axes)) is not axes:
            conditions.append(f"s[{batch[0][0]}][0] == s[{index}][0]")
            batch.extend(axes)
    return Exported(conditions, [*batches.values(), *others])


def _export_script(
    model: Any, form: Form, tensors: Tensors, file: Path, is_flexible: bool
) -> Exported:
    """TorchScript is converted, not traced, so it keeps its branches. Only the batch may vary."""
    rows = len(tensors[0]) if is_flexible and tensors[0].dim() else None
    batched = [index for index, t in enumerate(tensors) if t.dim() and len(t) == rows]
    names = [f"input_{index}" for index in range(len(tensors))]
    args, kwargs = form.call(tensors)
    torch.onnx.export(
        *(model, args, str(file)),
        kwargs=kwargs,
        input_names=names,
        dynamic_axes={names[index]: {0: "batch"} for index in batched},
        dynamo=False,
    )
    conditions = [f"s[{index}][0] == s[{batched[0]}][0]" for index in batched[1:]]
    conditions += [
        f"s[{index}][{axis}] == {size}"
        for index, tensor in enumerate(tensors)
        for axis, size in enumerate(tensor.shape)
        if axis > 0 or index not in batched
    ]
    return Exported(conditions, [[(index, 0) for index in batched]] if batched else [])
