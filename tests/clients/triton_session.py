"""Use a server as a user of tritonclient would, and print what came back as JSON.

Run by build/clients/bin/python, with the protocol and the inference and management addresses.
"""

import importlib
import json
import sys

import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

protocol, inference_address, management_address = sys.argv[1:]
triton = importlib.import_module(f"tritonclient.{protocol}")
client = triton.InferenceServerClient(inference_address)
manager = triton.InferenceServerClient(management_address)
as_json = {"as_json": True} if protocol == "grpc" else {}


def extremes(dtype):
    limits = np.iinfo(dtype) if np.issubdtype(dtype, np.integer) else np.finfo(dtype)
    return np.array([[limits.min, 0, 1], [2, 3, limits.max]], dtype)


NUMBERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
ARRAYS = {name: extremes(np.dtype(name)) for name in NUMBERS.split()} | {
    "bool": np.array([True, False]),
    "bytes": np.array([b"\x00\xff", b"", "caf\u00e9".encode()], dtype=object),
    "special": np.array([np.inf, -np.inf, np.nan], np.float32),
    "empty": np.zeros((0, 3), np.float32),
    "image": np.random.default_rng(0).random((3, 224, 224), np.float32),
}


def infer(arrays, model="arrays", encoding=None, **options):
    inputs = []
    for name, array in arrays.items():
        inputs.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **(encoding or {}))
    return client.infer(model, inputs, **options)


def changed(arrays, result):
    """The names of the arrays that did not come back exactly."""

    def is_same(sent, got):
        has_nan = sent.dtype.kind == "f"
        return got.dtype == sent.dtype and np.array_equal(sent, got, equal_nan=has_nan)

    return [name for name, array in arrays.items() if not is_same(array, result.as_numpy(name))]


def refusal(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except InferenceServerException as error:
        return [error.status(), error.message()]


def index():
    listing = manager.get_model_repository_index(**as_json)
    return {m["name"]: m.get("state") for m in (listing["models"] if as_json else listing)}


small = {name: ARRAYS[name] for name in ("int32", "float32")}
chosen = infer(
    small, model_version="1.0", request_id="mine", outputs=[triton.InferRequestedOutput("int32")]
).get_response(**as_json)
seen = {
    "probes": [client.is_server_live(), client.is_server_ready(), client.is_model_ready("arrays")],
    "server": client.get_server_metadata(**as_json),
    "model": client.get_model_metadata("arrays", "1.0", **as_json),
    "sent": len(ARRAYS),
    "changed": changed(ARRAYS, infer(ARRAYS)),
    "chosen": [chosen["id"], [output["name"] for output in chosen["outputs"]]],
    "unknown model": refusal(infer, small, model="absent"),
    "unknown output": refusal(infer, small, outputs=[triton.InferRequestedOutput("absent")]),
}
config = client.get_model_config("arrays", **as_json)
seen["config"] = config["config"] if as_json else config
seen["statistics"] = client.get_inference_statistics("arrays", **as_json)["model_stats"]
if protocol == "http":
    outputs = [triton.InferRequestedOutput(name, binary_data=False) for name in small]
    seen["changed"] += changed(
        small, infer(small, encoding={"binary_data": False}, outputs=outputs)
    )
    for algorithm in ("gzip", "deflate"):
        options = {f"{way}_compression_algorithm": algorithm for way in ("request", "response")}
        seen["changed"] += changed(ARRAYS, infer(ARRAYS, **options))
        seen["changed"] += changed(small, infer(small, encoding={"binary_data": False}, **options))

seen["states"] = [index()["spare"]]
manager.load_model("spare")
seen["states"].append(index()["spare"])
seen["changed"] += changed(small, infer(small, model="spare"))
manager.unload_model("spare")
seen["states"].append(index()["spare"])
print(json.dumps(seen))
