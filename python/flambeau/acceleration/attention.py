"""Let an ONNX graph's attention operators split and join the heads themselves.

The exporter copies the query, the key, the value and the result, to move the axis of the heads.
The operator can read and write them where they are.
"""

from __future__ import annotations

import onnx
from onnx import helper

from flambeau.acceleration.graph import attributes_of, known_shapes, readers_of

_SWAP = {"perm": [0, 2, 1, 3]}  # Between [batch, token, head, size] and [batch, head, token, size]


def without_head_copies(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """A copy of `model`, or None if it has no attention of the usual form."""
    if all(node.op_type != "Attention" for node in model.graph.node):
        return None
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    writers = {name: node for node in graph.node for name in node.output}
    readers, shapes = readers_of(graph), known_shapes(graph)

    def is_swap(node: onnx.NodeProto) -> bool:
        return node.op_type == "Transpose" and attributes_of(node) == _SWAP

    def is_joined(joined: str, split: str) -> bool:
        """Whether `joined` has a row for each token, with all the heads of `split` in it."""
        flat, parts = shapes.get(joined, []), shapes.get(split, [])
        if len(parts) != 4 or "" in parts:
            return False
        batch, tokens, heads, size = parts
        is_fixed = isinstance(heads, int) and isinstance(size, int)
        return is_fixed and flat == [batch, tokens, int(heads) * int(size)]

    def before_split(name: str) -> tuple[str, int] | None:
        """The tensor from which the heads `name` were cut, and their number."""
        swap = writers.get(name)
        if swap is None or not is_swap(swap):
            return None
        split = writers.get(swap.input[0])
        if split is None or split.op_type != "Reshape":
            return None
        is_split = is_joined(split.input[0], swap.input[0])
        return (split.input[0], int(shapes[swap.input[0]][2])) if is_split else None

    def only_reader(name: str) -> onnx.NodeProto | None:
        return readers[name][0] if len(readers.get(name, [])) == 1 else None

    has_changed = False
    for node in graph.node:
        if node.op_type != "Attention" or len(node.output) > 1 or any(node.input[4:]):
            continue
        swap = only_reader(node.output[0])
        join = only_reader(swap.output[0]) if swap and is_swap(swap) else None
        sources = [source for name in node.input[:3] if (source := before_split(name))]
        if len(sources) < 3 or join is None or join.op_type != "Reshape":
            continue
        if not is_joined(join.output[0], join.input[0]):
            continue
        node.input[:3] = [name for name, _ in sources]
        options = {**attributes_of(node), "q_num_heads": sources[0][1]}
        options["kv_num_heads"] = sources[1][1]
        del node.attribute[:]
        node.attribute.extend(helper.make_attribute(*option) for option in options.items())
        node.output[0] = f"flambeau_attention_{node.output[0]}"
        join.input[0] = node.output[0]
        has_changed = True
    return _without_unused_nodes(copy) if has_changed else None


def _without_unused_nodes(model: onnx.ModelProto) -> onnx.ModelProto:
    needed = {each.name for each in model.graph.output}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if needed.isdisjoint(node.output):
            del model.graph.node[index]
        else:
            needed.update(node.input)
    return model
