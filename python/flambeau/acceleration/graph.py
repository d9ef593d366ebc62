"""What the rewrites of an ONNX graph share: finding its parts, and writing new ones."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Array = Any


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def readers_of(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    """The nodes that take each tensor as an input."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    return readers


def has_subgraphs(graph: onnx.GraphProto) -> bool:
    """A branch or a loop can read a tensor without naming it as an input."""
    return any(each.HasField("g") for node in graph.node for each in node.attribute)


def known_shapes(graph: onnx.GraphProto) -> dict[str, list[int | str]]:
    """The shapes that the graph declares. A size that varies is a name, or "" if it has none."""
    return {
        each.name: [d.dim_value or d.dim_param for d in each.type.tensor_type.shape.dim]
        for each in (*graph.input, *graph.value_info)
    }


class GraphWriter:
    """Empties a graph's list of nodes, and refills it.

    ONNX Runtime later drops the weights that nothing reads any more.
    """

    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        """`prefix` starts the name of each new tensor."""
        self.opset = max(each.version for each in model.opset_import if not each.domain)
        self._graph = model.graph
        del self._graph.node[:]
        self._prefix = f"flambeau_{prefix}_"
        self._count = 0

    def keep(self, node: onnx.NodeProto) -> None:
        self._graph.node.append(node)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        name = self._new_name()
        self._graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def name_result(self, name: str) -> None:
        """Give the last node's output the name that the rest of the graph reads."""
        self._graph.node[-1].output[0] = name

    def constant(self, array: Array) -> str:
        name = self._new_name()
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def floats(self, values: Array) -> str:
        return self.constant(np.array(values, np.float32))

    def integers(self, values: Array) -> str:
        return self.constant(np.array(values, np.int64))

    def _new_name(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"
