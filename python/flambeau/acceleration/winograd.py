"""Rewrite an ONNX graph's 3x3 convolutions as matrix products that need fewer multiplications.

This is Winograd's method, as in Lavin and Gray's "Fast Algorithms for Convolutional Neural
Networks". ONNX Runtime has no such kernel for x86. The image is cut into overlapping patches. A
patch of 6x6 pixels gives a tile of 4x4 outputs with 36 multiplications for each pair of channels,
where a direct convolution needs 144. The answer is the same but for rounding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from flambeau.acceleration.graph import Array, GraphWriter, attributes_of, known_shapes

#: For each side of a tile, the points to interpolate at. These keep the rounding errors small.
_POINTS = {4: (0, 1, -1, 0.5, -2), 2: (0, 1, -1)}
#: With fewer channels, transforming the patches costs more than the method saves.
_CHANNELS_MIN = 64
#: With fewer tiles in an image, reading the larger weights costs more than the method saves.
_TILES_MIN = 36
_PLAIN = {"group": 1, "strides": [1, 1], "dilations": [1, 1], "auto_pad": b"NOTSET"}


def with_winograd(
    model: onnx.ModelProto, input_shapes: Sequence[Sequence[int]]
) -> onnx.ModelProto | None:
    """A copy of `model`, or None if none of its convolutions would gain.

    `input_shapes` are those of a usual call. The copy takes every shape that `model` takes.
    """
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    suitable = [node for node in model.graph.node if _is_suitable(node, constants)]
    shapes = _shapes_in_call(model, input_shapes) if suitable else {}
    sides = {node.output[0]: _tile_side(shapes.get(node.input[0], [])) for node in suitable}
    if not any(sides.values()):
        return None
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    writer = GraphWriter(copy, "winograd")
    for node in model.graph.node:
        if side := sides.get(node.output[0]):
            _convolve(writer, node, numpy_helper.to_array(constants[node.input[1]]), side)
        else:
            writer.keep(node)
    return copy


def _is_suitable(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type != "Conv" or node.input[1] not in constants:
        return False
    weights, options = constants[node.input[1]], attributes_of(node)
    return (
        weights.data_type == onnx.TensorProto.FLOAT
        and weights.dims[2:] == [3, 3]
        and min(weights.dims[:2]) >= _CHANNELS_MIN
        and options.get("pads") == [1, 1, 1, 1]
        and all(options.get(name, value) == value for name, value in _PLAIN.items())
    )


def _shapes_in_call(
    model: onnx.ModelProto, input_shapes: Sequence[Sequence[int]]
) -> dict[str, list[int | str]]:
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    del fixed.graph.value_info[:]
    for declared, shape in zip(fixed.graph.input, input_shapes):
        for dimension, size in zip(declared.type.tensor_type.shape.dim, shape):
            dimension.dim_value = size
    return known_shapes(onnx.shape_inference.infer_shapes(fixed, data_prop=True).graph)


def _tile_side(shape: list[int | str]) -> int | None:
    """The largest side that leaves enough tiles."""
    sizes = [size if isinstance(size, int) else 0 for size in shape[2:]]
    for side in _POINTS:
        if math.prod(math.ceil(size / side) for size in sizes) >= _TILES_MIN:
            return side
    return None


def _transforms(side: int) -> tuple[Array, Array, Array]:
    """The matrices that transform a flattened patch, a flattened kernel, and their product."""

    def powers(count: int) -> Array:
        """A row for each point, and one for the point at infinity."""
        return np.vstack([np.vander(_POINTS[side], count, increasing=True), np.eye(count)[-1]])

    patch, kernel, product = np.linalg.inv(powers(side + 2)).T, powers(3), powers(side).T
    return np.kron(patch, patch), np.kron(kernel, kernel), np.kron(product, product)


def _convolve(writer: GraphWriter, node: onnx.NodeProto, weights: Array, side: int) -> None:
    """Works with the channels last, so that moving a pixel is one copy.

    ONNX Runtime cancels the transposes between one such convolution and the next.
    """
    add, floats, integers = writer.node, writer.floats, writer.integers
    outputs, inputs = weights.shape[:2]
    points = (side + 2) ** 2
    of_patch, of_kernel, of_product = _transforms(side)
    kernels = (of_kernel @ weights.reshape(-1, 9).T).reshape(points, outputs, inputs)

    def reshape(source: str, *shape: int) -> str:
        return add("Reshape", source, integers([0, *shape]))  # 0 keeps the size of the batch.

    image = add("Transpose", node.input[0], perm=[0, 2, 3, 1])
    size = add("Shape", image)
    height, width = (add("Gather", size, integers(axis)) for axis in (1, 2))
    to_patches, to_pixels = _positions(writer, height, width, side)
    # One more pixel, of zeros, stands for all those outside the image.
    pixels = add("Pad", reshape(image, -1, inputs), integers([0, 0, 0, 0, 1, 0]))
    patches = add("Gather", pixels, to_patches, axis=1)
    patches = add("MatMul", floats(of_patch), reshape(patches, points, -1))
    products = add("MatMul", reshape(patches, points, -1, inputs), floats(kernels.swapaxes(1, 2)))
    tiles = add("MatMul", floats(of_product), reshape(products, points, -1))
    image = add("Gather", reshape(tiles, -1, outputs), to_pixels, axis=1)
    if any(node.input[2:]):
        image = add("Add", image, node.input[2])
    add("Transpose", image, perm=[0, 3, 1, 2])
    writer.name_result(node.output[0])


def _positions(writer: GraphWriter, height: str, width: str, side: int) -> tuple[str, str]:
    """The indexes that turn the pixels into patches, and those that turn the tiles into pixels.

    Patches and tiles are both laid out as [row within it, column within it, its row, its column].
    """
    add, integers = writer.node, writer.integers
    step, pixel_count = integers(side), add("Mul", height, width)

    def along(size: str, stride: str, shape: list[int]) -> tuple[str, str]:
        """This axis's part of a patch's index, and its number of tiles."""
        starts = add("Range", integers(0), size, step)
        places = add("Add", integers(np.arange(-1, side + 1)[:, None]), starts)
        is_outside = add("Less", places, integers(0))
        is_outside = add("Or", is_outside, add("Not", add("Less", places, size)))
        offsets = add("Where", is_outside, pixel_count, add("Mul", places, stride))
        return add("Reshape", offsets, integers(shape)), add("Size", starts)

    def within(size: str, inner_stride: str, outer_stride: str) -> str:
        """This axis's part of an output pixel's index."""
        places = add("Range", integers(0), size, integers(1))
        inner = add("Mul", add("Mod", places, step), inner_stride)
        return add("Add", inner, add("Mul", add("Div", places, step), outer_stride))

    rows, tiles_down = along(height, width, [side + 2, 1, -1, 1])
    columns, tiles_across = along(width, integers(1), [1, side + 2, 1, -1])
    to_patches = add("Min", add("Add", rows, columns), pixel_count)
    tile_count = add("Mul", tiles_down, tiles_across)
    rows = within(height, add("Mul", tile_count, step), tiles_across)
    columns = within(width, tile_count, integers(1))
    return to_patches, add("Add", add("Reshape", rows, integers([-1, 1])), columns)
