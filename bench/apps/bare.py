"""Run a model's forward pass alone: read a number of seconds, run that long, and print the rate.

Nothing is decoded, tokenised or padded.
"""

import itertools
import json
import os
import random
import sys
import time
from pathlib import Path

import numpy
import onnxruntime


def open_session(settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings["threads"]
    if settings["work"] != "onnx":  # Flambeau has already optimised these graphs.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(settings["graph"], options)


def text_batches(texts, batch):
    """Texts of similar length, with as many tokens in a batch as `batch` average texts have.

    Each text of a batch has the batch's mean length, so that none needs padding.
    """
    tokens_max, groups = batch * sum(map(len, texts)) / len(texts), [[]]
    for text in sorted(texts, key=len):
        if groups[-1] and sum(map(len, groups[-1])) + len(text) > tokens_max:
            groups.append([])
        groups[-1].append(text)
    random.Random(0).shuffle(groups)
    for group in groups:
        ids = numpy.array([group[-1][: sum(map(len, group)) // len(group)]] * len(group))
        yield [numpy.ones_like(ids), ids, 0 * ids]  # The mask, the tokens and their types


def make_batches(settings):
    """The inputs of each call in one lap."""
    if settings["work"] == "embeddings":
        texts = json.loads(Path(settings["files"], "tokens.json").read_text())
        return list(text_batches(texts, settings["batch"]))
    shape = (settings["batch"], 3, 224, 224)
    return [[numpy.random.default_rng(0).standard_normal(shape, numpy.float32)]]


def measure(session, batches, seconds):
    """Inputs a second. A long text counts for more, so a run may end in the middle of a lap."""
    names = [each.name for each in session.get_inputs()]
    input_size = sum(batch[0].size for batch in batches) / sum(len(batch[0]) for batch in batches)
    start, size = time.perf_counter(), 0
    for batch in itertools.cycle(batches):
        session.run(None, dict(zip(names, batch, strict=True)))
        size += batch[0].size
        if (elapsed_s := time.perf_counter() - start) >= seconds:
            return size / input_size / elapsed_s


if __name__ == "__main__":
    settings = json.loads(os.environ["BENCH_SETTINGS"])
    model = open_session(settings), make_batches(settings)
    for line in sys.stdin:
        print(measure(*model, float(line)), flush=True)
