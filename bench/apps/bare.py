"""Run a model's forward pass alone: read a number of seconds, run that long, and print the rate.

Nothing is decoded, tokenised or padded. A batch of texts is one text several times over.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy
import onnxruntime


def load(settings):
    """A session, and the batches of one lap."""
    files, batch = Path(settings["files"]), settings["batch"]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings["threads"]
    if settings["work"] != "embeddings":
        session = onnxruntime.InferenceSession(files / "resnet18.onnx", options)
        pixels = numpy.random.default_rng(0).standard_normal((batch, 3, 224, 224), numpy.float32)
        return session, [{"images": pixels}]
    graph = "int8.onnx" if settings["int8"] else "model/model.onnx"
    texts = [numpy.array([ids] * batch) for ids in json.loads((files / "tokens.json").read_text())]
    return onnxruntime.InferenceSession(files / graph, options), [
        {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in texts
    ]


def measure(session, batches, seconds):
    """Inputs a second. A long text counts for more, so a run may end in the middle of a lap."""
    arrays = [next(iter(batch.values())) for batch in batches]
    input_size = sum(array.size for array in arrays) / sum(map(len, arrays))
    start, size = time.perf_counter(), 0
    while True:
        for batch, array in zip(batches, arrays, strict=True):
            session.run(None, batch)
            size += array.size
            if (elapsed_s := time.perf_counter() - start) >= seconds:
                return size / input_size / elapsed_s


if __name__ == "__main__":
    model = load(json.loads(os.environ["BENCH_SETTINGS"]))
    for line in sys.stdin:
        print(measure(*model, float(line)), flush=True)
