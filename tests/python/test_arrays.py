"""Tensors in NumPy arrays follow the same rules as tensors in lists."""

import itertools
import json
import math
import random

import numpy as np
import pytest

from flambeau.tensors import raw
from flambeau.tensors.array_request import Planner
from flambeau.tensors.array_response import ArrayResponder
from flambeau.tensors.declared import Signature
from flambeau.tensors.inferring import to_tensor
from flambeau.tensors.tensor import CODES, DATATYPES, InvalidTensor, Tensor

NUMBERS = [0, 1, 2, -1, 0.5, 255, 256, 65519, 65520, 2**63, 2**64, 1e39, math.inf]
NUMBERS += map(float.fromhex, ["0x1.fefffep127", "0x1.ffp127"])  # Either side of the largest BF16.


def packed(datatype, data):
    try:
        return bytes(raw.pack(datatype, to_tensor(Tensor(datatype, [1], data)).data))
    except InvalidTensor as error:
        return str(error)


@pytest.mark.parametrize("datatype", CODES)
def test_an_array_is_packed_or_refused_as_its_list_is(datatype):
    for number, dtype in itertools.product([*NUMBERS, math.nan], "?BlLefd"):
        with np.errstate(all="ignore"):
            array = np.array([number], float).astype(dtype)
        assert packed(datatype, array) == packed(datatype, array.tolist()), array


def test_random_requests_are_echoed_or_refused():
    generator = random.Random(0)
    planner, responder = Planner(Signature()), ArrayResponder({"model_name": "m"}, Signature())
    shapes = [[], [1], [2], [-1], [2, -1], [0], [0, 2**62, 4], [1] * 64, [True], "x", None, [-2]]
    echoed = 0
    for _ in range(5000):
        inputs, tail = [], b""
        for name in generator.sample("aab", generator.randint(1, 2)):
            datatype = generator.choice([*DATATYPES, None, []])
            item = {"name": name, "datatype": datatype, "shape": generator.choice(shapes)}
            if generator.random() < 0.3:
                item["data"] = generator.choice([[1], [1.0, 0], [[1], [0]], 1, [], ["a"], [{}]])
            else:
                data = bytes(generator.choices([0, 0, 0, 1], k=generator.choice([0, 1, 2, 4, 8])))
                item["parameters"] = {"binary_data_size": len(data)}
                tail += data
            inputs.append(item)
        request = {"inputs": inputs, "parameters": {"binary_data_output": True}}
        try:
            plan, _ = planner.plan(json.dumps(request).encode(), len(tail))
            arrays = plan.inputs(bytearray(tail))
        except InvalidTensor:
            continue
        assert all(x.flags.aligned and x.flags.writeable for x in arrays.values())
        parts, size = responder.respond(plan, "id", arrays)
        assert size == sum(map(len, parts[1:]))
        for item, output in zip(inputs, json.loads(parts[0])["outputs"], strict=True):
            assert output["datatype"] == item["datatype"].replace("BF16", "FP32")
            assert output["shape"] == list(arrays[item["name"]].shape)
        echoed += 1
    assert echoed > 200
