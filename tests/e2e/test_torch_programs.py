"""`flambeau serve` of a torch.export program or TorchScript, with no handler."""

from typing import Optional

import pytest
import torch
import yaml

from flambeau.loading.torch_compat import restore_torchscript
from support import wait_until
from support.oip import binary_request, binary_response, tensor

ROWS = {0: torch.export.Dim("rows", max=6)}
# A batch waits until it has three requests.
BATCHED = {"batchSize": 3, "maxBatchDelay": 3_600_000}


class Scaled(torch.nn.Module):
    def forward(self, x, *, scale, offset: int):
        return {"y": x * scale + offset, "parts": (x.sum(1), x.bfloat16())}


class Mixing(torch.nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Named(torch.nn.Module):
    def forward(self, input, pair, *, Mask):
        return (input + pair[0] - pair[1]) * Mask


class Scripted(torch.nn.Module):
    def forward(self, x, bias: Optional[torch.Tensor] = None):  # noqa: UP045 (for TorchScript)
        y = x @ torch.ones(2, 1)
        return y if bias is None else y + bias


def model_file(site, name, config=None):
    folder = site.folder / name.partition(".")[0]
    folder.mkdir()
    if config:
        (folder / "model-config.yaml").write_text(yaml.safe_dump(config))
    return folder / name


@pytest.fixture(scope="module")
def server(module_site):
    restore_torchscript(torch)
    x = torch.ones(2, 2)
    paths = [model_file(module_site, name) for name in ("scaled.pt2", "scripted.pt")]
    shapes = {"x": ROWS, "scale": ROWS, "offset": None}
    keywords = {"scale": torch.ones(2, 1, dtype=torch.bfloat16), "offset": 10}
    torch.export.save(
        torch.export.export(Scaled(), (x,), keywords, dynamic_shapes=shapes), paths[0]
    )
    torch.jit.script(Scripted()).save(str(paths[1]))
    paths.append(model_file(module_site, "mixing.pt2", BATCHED))
    torch.export.save(torch.export.export(Mixing(), (x,), dynamic_shapes=(ROWS,)), paths[-1])
    paths.append(model_file(module_site, "named.pt2"))
    a, b, c, d = (torch.ones(1, 1) for _ in range(4))
    torch.export.save(torch.export.export(Named(), (a, [b, c]), {"Mask": d}), paths[-1])
    return module_site.serve(*paths)


def begin(server, model, *inputs, **members):
    return server.inference.begin(
        "POST", f"/v2/models/{model}/infer", *binary_request(*inputs, **members)
    )


def rows(*values, name="x", datatype="FP32"):
    flat = [number for row in values for number in row]
    return tensor(flat, datatype, [len(values), len(values[0])], name)


def test_an_exported_program_is_not_accelerated(server):
    management = server.management.with_key(server.key("management"))
    report = wait_until(
        lambda: management.get("/models/scaled").ok()[0].get("acceleration"), "the report"
    )
    assert report["reason"] == "The model is already compiled or exported with pt2."


def test_an_exported_program_describes_its_tensors(server):
    metadata = server.inference.get("/v2/models/scaled").ok()
    assert [list(x.values()) for x in metadata["inputs"] + metadata["outputs"]] == [
        ["x", "FP32", [-1, 2]],
        ["scale", "BF16", [-1, 1]],
        ["y", "FP32", [-1, 2]],
        ["parts.0", "FP32", [-1]],
        ["parts.1", "BF16", [-1, 2]],
    ]
    management = server.management.with_key(server.key("management"))
    assert management.get("/models/scaled?customized=true").status == 200


def test_an_exported_program_answers(server):
    scale = rows([3], name="scale", datatype="BF16")
    y, total, _ = begin(server, "scaled", scale, rows([1, 2])).result().ok()["outputs"]
    assert (y, total) == (rows([13, 16], name="y"), tensor([3], "FP32", name="parts.0"))
    asked = [{"name": "parts.1", "parameters": {"binary_data": True}}]
    reply = begin(server, "scaled", scale, rows([1, 2]), outputs=asked).result()
    assert binary_response(reply)["outputs"][0]["data"] == bytes.fromhex("803f0040")


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("scaled", [rows([1, 2])], "input 'scale' is missing"),
        ("scaled", [rows([1, 2]), rows([1], name="scale")], "input 'scale': its datatype is FP32"),
        ("scaled", [rows([1, 2]), rows([1], [2], name="scale", datatype="BF16")], "scale"),
        ("scripted", [rows([1, 2], name="z")], "no input 'z'; the model has 'x', 'bias'"),
        ("scripted", [tensor(["a"], "BYTES")], "input 'x'"),
        ("scripted", [rows([1, 2, 3])], "cannot be multiplied"),
    ],
)
def test_bad_tensors_get_a_400(server, model, inputs, message):
    status, _, text = begin(server, model, *inputs).result().error()
    assert status == 400
    assert message in text


def test_torchscript_takes_its_arguments_by_name(server):
    for extra, expected in [([], 3), ([rows([10], name="bias")], 13)]:
        reply = begin(server, "scripted", *extra, rows([1, 2])).result()
        assert reply.ok()["outputs"] == [rows([expected], name="output_0")]


def test_an_exported_program_keeps_the_names_of_its_arguments(server):
    values = {"input": 1, "pair_0": 20, "pair_1": 5, "Mask": 2}
    reply = begin(server, "named", *(rows([x], name=name) for name, x in values.items())).result()
    assert reply.ok()["outputs"] == [rows([32], name="output_0")]


def test_a_model_that_mixes_rows_is_not_joined(server):
    for _ in range(6):
        futures = [begin(server, "mixing", rows([n, 0], [n + 2, 0])) for n in range(3)]
        for future in futures:
            assert future.result().ok()["outputs"] == [rows([-1, 0], [1, 0], name="output_0")]
    server.wait_for_output("no longer joined")


def test_a_state_dict_is_refused_with_advice(site):
    path = model_file(site, "model.pt")
    torch.save(torch.nn.Linear(2, 2).state_dict(), path)
    site.serve(path, ready=False).wait_for_output(
        "A state dict from torch.save has weights but no code"
    )


@pytest.mark.slow
def test_a_compiled_program_is_served_by_its_declared_tensors(site):
    declared = {
        side: [{"name": name, "datatype": "FP32", "shape": [2, 2]}]
        for side, name in [("inputs", "a"), ("outputs", "b")]
    }
    path = model_file(site, "model.pt2", {"tensors": declared})
    program = torch.export.export(Mixing(), (torch.ones(2, 2),))
    torch._inductor.aoti_compile_and_package(program, package_path=str(path))
    server = site.serve(path)
    reply = begin(server, "model", rows([0, 0], [2, 0], name="a")).result()
    assert reply.ok()["outputs"] == [rows([-1, 0], [1, 0], name="b")]
    assert begin(server, "model", rows([0, 0], name="a")).result().status == 400
