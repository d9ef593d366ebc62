"""DeepSpeed's base handler and helpers, with a stand-in for the library."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from flambeau.handlers import deepspeed as module
from ts.context import Context
from ts.handler_utils.distributed.deepspeed import create_checkpoints_json, get_ds_engine
from ts.torch_handler.distributed.base_deepspeed_handler import BaseDeepSpeedHandler

MODEL = SimpleNamespace(parameters=list)
PATH = {"handler": {"model_path": "weights"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The model's folder, which is a worker's current one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"})
    stand_in = SimpleNamespace(init_inference=lambda model, **options: options)
    monkeypatch.setitem(sys.modules, "deepspeed", stand_in)
    (tmp_path / "weights/more").mkdir(parents=True)
    return tmp_path


def context(yaml, gpu=None):
    return Context("m", os.getcwd(), {}, 1, gpu, "0.12.0", model_yaml_config=yaml)


@pytest.mark.parametrize(
    ("gpu", "usable", "device"), [(None, "cuda", "cpu"), (0, "cpu", "cpu"), (0, "cuda", 1)]
)
def test_the_device_is_the_rank_only_on_a_gpu(monkeypatch, gpu, usable, device):
    monkeypatch.setattr(module, "choose_device", lambda _: (SimpleNamespace(type=usable), usable))
    ctx = context({**PATH, "deepspeed": None}, gpu)
    handler = BaseDeepSpeedHandler()
    handler.initialize(ctx)
    assert handler.device == device
    assert get_ds_engine(MODEL, ctx) == {"config": {}, "base_dir": "weights"}
    assert os.environ.get("DS_ACCELERATOR") == ("cpu" if device == "cpu" else None)
    assert os.environ.get("LOCAL_SIZE") == ("2" if device == "cpu" else None)


def test_the_engine_gets_the_config_and_a_list_of_the_weights(folder):
    (folder / "ds.json").write_text('{"dtype": "float32"}')
    (folder / "weights/a.bin").touch()
    yaml = {**PATH, "deepspeed": {"config": "ds.json", "checkpoint": "list.json"}}
    assert get_ds_engine(MODEL, context(yaml)) == {
        "config": {"dtype": "float32"},
        "base_dir": "weights",
        "checkpoint": f"{folder}/list.json",
    }
    assert json.loads((folder / "list.json").read_text()) == {
        "type": "ds_model",
        "version": 1.0,
        "checkpoints": [f"{folder}/weights/a.bin"],
    }


@pytest.mark.parametrize(
    ("listed", "others"),
    [
        (["a.bin", "more/b.bin"], ["a.safetensors", "training_args.bin"]),
        (["a.safetensors"], ["a.pt", "training_args.bin"]),
        (["a.pt"], ["optimizer.pt", "config.json"]),
    ],
)
def test_weights_are_listed_in_one_format(folder, listed, others):
    for name in listed + others:
        (folder / "weights" / name).touch()
    create_checkpoints_json("weights", "list.json")
    found = json.loads((folder / "list.json").read_text())["checkpoints"]
    assert found == [f"{folder}/weights/{name}" for name in listed]


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        (PATH, "needs a deepspeed section"),
        ({**PATH, "deepspeed": "ds.json"}, "must be a section"),
        ({"deepspeed": {}}, "needs handler.model_path"),
        ({**PATH, "deepspeed": {"config": "absent.json"}}, "absent.json, which cannot be read"),
        ({**PATH, "deepspeed": {"checkpoint": "list.json"}}, "weights holds no weights"),
    ],
)
def test_what_the_yaml_lacks_is_named(yaml, message):
    with pytest.raises(ValueError, match=message):
        get_ds_engine(MODEL, context(yaml))
