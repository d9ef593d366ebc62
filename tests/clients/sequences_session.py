"""Send sequences of numbers with tritonclient, and print the model's answers as JSON.

Run by build/clients/bin/python, with the protocol, the address, and the requests as JSON. Each
request is a number and the arguments of `infer`.
"""

import importlib
import json
import sys

import numpy as np
from tritonclient.utils import InferenceServerException

protocol, address, requests = sys.argv[1:]
triton = importlib.import_module(f"tritonclient.{protocol}")
client = triton.InferenceServerClient(address)


def infer(number, arguments):
    x = triton.InferInput("x", [1], "INT64")
    x.set_data_from_numpy(np.array([number], np.int64))
    try:
        return client.infer("model", [x], **arguments).as_numpy("y").tolist()
    except InferenceServerException as error:
        return error.message()


print(json.dumps([infer(*request) for request in json.loads(requests)]))
