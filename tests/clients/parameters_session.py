"""Ask models for classes and for shared memory with tritonclient, and print what came back as JSON.

Run by build/clients/bin/python, with the protocol, the address, and models whose output y is x.
"""

import importlib
import json
import sys

import numpy as np
from tritonclient.utils import InferenceServerException

protocol, address, *models = sys.argv[1:]
triton = importlib.import_module(f"tritonclient.{protocol}")
client = triton.InferenceServerClient(address)
SCORES = np.array([[0.25, 3, -1], [2, np.nan, 2]], np.float32)


def infer(model, class_count=0, shared=None):
    tensors = {
        "x": triton.InferInput("x", SCORES.shape, "FP32"),
        "y": triton.InferRequestedOutput("y", class_count=class_count),
    }
    tensors["x"].set_data_from_numpy(SCORES)
    if shared:
        tensors[shared].set_shared_memory("region", SCORES.nbytes)
    try:
        result = client.infer(model, [tensors["x"]], outputs=[tensors["y"]])
    except InferenceServerException as error:
        return error.message()
    return result.as_numpy("y").astype(str).tolist()


seen = {
    model: {
        "two": infer(model, 2),
        "all": infer(model, 10),
        "shared input": infer(model, shared="x"),
        "shared output": infer(model, shared="y"),
    }
    for model in models
}
print(json.dumps(seen))
