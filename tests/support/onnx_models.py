"""Small ONNX models, written in ONNX's text syntax."""

import os

import pytest
from onnx import TensorProto, helper, parser

from python.fake_core import OnnxWorker

needs_worker = pytest.mark.skipif(
    not OnnxWorker.PATH.exists() and not os.environ.get("FLAMBEAU_REQUIRE_TOOLS"),
    reason="flambeau-onnx was left out of the build",
)


def model(graph: str) -> bytes:
    header = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>'
    return parser.parse_model(f"{header} model {graph}").SerializeToString()


def classifier(rows: str = "N") -> bytes:
    """Scores 12 classes by the mean of each colour in each quarter of the image."""
    return model(f"""(float[{rows},3,224,224] image) => (float[{rows},12] scores) {{
        quarters = AveragePool<kernel_shape=[112,112], strides=[112,112]>(image)
        scores = Flatten(quarters)
    }}""")


def zipmap_classifier(labels: list) -> bytes:
    """Ends as skl2onnx's default export does. Its input is the score of each of `labels`."""
    is_text = isinstance(labels[0], str)
    kind = TensorProto.STRING if is_text else TensorProto.INT64
    classes = {"classlabels_strings" if is_text else "classlabels_int64s": labels}
    nodes = [
        helper.make_node("ArgMax", ["x"], ["best"], axis=1, keepdims=0),
        helper.make_node("Gather", ["labels", "best"], ["output_label"]),
        helper.make_node("ZipMap", ["x"], ["output_probability"], domain="ai.onnx.ml", **classes),
    ]
    scores = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    graph = helper.make_graph(
        nodes,
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, len(labels)])],
        [
            helper.make_tensor_value_info("output_label", kind, [None]),
            helper.make_value_info("output_probability", helper.make_sequence_type_proto(scores)),
        ],
        [helper.make_tensor("labels", kind, [len(labels)], labels)],
    )
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, ir_version=8, opset_imports=sets).SerializeToString()
