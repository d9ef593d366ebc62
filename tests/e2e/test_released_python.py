"""Every released Python name still imports, and still takes the calls that it took."""

import importlib
import inspect
import json
from operator import attrgetter

import pytest

from support import onnx_models
from support.released import read_sections

MODULES = read_sections("python.txt")
HANDLERS = read_sections("handlers.txt")


def accepts_same_calls(function, released_parameters):
    """Whether each call that fitted the released parameters gives `function` the same arguments."""
    released = inspect.signature(eval(f"lambda {released_parameters}: None")).parameters.values()
    today = inspect.signature(function)
    today_names = list(today.parameters)
    today_kinds = {parameter.kind for parameter in today.parameters.values()}
    for position, old in enumerate(released):
        if old.kind in (old.VAR_POSITIONAL, old.VAR_KEYWORD):
            if old.kind not in today_kinds:
                return False
            continue
        new = today.parameters.get(old.name)
        if new is None or new.kind not in (old.kind, old.POSITIONAL_OR_KEYWORD):
            return False
        if old.kind != old.KEYWORD_ONLY and today_names.index(old.name) != position:
            return False
    return required_names(today.parameters.values()) <= required_names(released)


def required_names(parameters):
    return {
        it.name
        for it in parameters
        if it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    }


def is_provided(module, line):
    name, parenthesis, parameters = line.removesuffix(")").partition("(")
    try:
        value = attrgetter(name)(module)
    except AttributeError:
        return False
    return not parenthesis or accepts_same_calls(value, parameters)


@pytest.mark.parametrize("name", MODULES)
def test_names(name):
    module = importlib.import_module(name)
    lines = [*MODULES[name], "invented"]
    assert [line for line in lines if not is_provided(module, line)] == ["invented"]


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda a, b=1: None, True),
        (lambda a, b=1, added=2: None, True),
        (lambda a=0, b=1: None, True),
        (lambda a: None, False),
        (lambda a, b: None, False),
        (lambda a, renamed=1: None, False),
        (lambda a, added=2, b=1: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b=1, *, added: None, False),
    ],
)
def test_only_a_change_that_breaks_a_call_is_reported(function, is_compatible):
    assert accepts_same_calls(function, "a, b=...") == is_compatible


@pytest.mark.parametrize("name", HANDLERS["modules"])
def test_handler_modules(name):
    module = importlib.import_module(name if "." in name else f"ts.torch_handler.{name}")
    classes = [value for value in vars(module).values() if inspect.isclass(value)]
    assert hasattr(module, "handle") or any(hasattr(cls, "handle") for cls in classes)


@onnx_models.needs_worker
@pytest.mark.parametrize("name", HANDLERS["native"])
def test_native_handlers(site, name):
    model = {"modelName": "m", "modelVersion": "1", "handler": name, "serializedFile": "m.onnx"}
    files = {
        "MAR-INF/MANIFEST.json": json.dumps({"runtime": "python", "model": model}),
        "m.onnx": onnx_models.model("(float[N] x) => (float[N] y) { y = Neg(x) }"),
    }
    site.add_model("m", "", files=files)
    server = site.torchserve("--models", "m.mar")

    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [2]}]}
    answer = server.inference.post("/v2/models/m/infer", json.dumps(body).encode()).ok()
    assert answer["outputs"][0]["data"] == [-2]
