"""Checkpoints as training scripts save them."""

import io
import json
import logging
import pickle
import sys

import pytest
import torch
from torch import nn

from flambeau.loading.weights import build_with_weights
from support.tiny import saved

NET = """
import torch

class Helper(torch.nn.Module):
    def forward(self, x):
        return x * self.factor

class Net(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.helper, self.dropout = Helper(), torch.nn.Dropout()
        self.helper.factor = torch.nn.Parameter(torch.tensor(factor))

    def forward(self, x):
        return self.dropout(self.helper(x))
"""
HANDLER = """
from ts.torch_handler.base_handler import BaseHandler

class Handler(BaseHandler):
    def preprocess(self, data):
        return super().preprocess([[1.0, 2.0]])
"""


def net():
    return nn.Sequential(nn.Linear(128, 128), nn.BatchNorm1d(128))


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def load(folder, checkpoint, build=net):
    torch.save(checkpoint, folder / "w.pth")
    return build_with_weights(build, str(folder / "w.pth"), str(folder), torch.device("cpu"))


@pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE")
@pytest.mark.parametrize(
    ("save", "logged"),
    [
        (lambda m: nn.DataParallel(m).state_dict(), "removed the prefix 'module.'"),
        (lambda m: {"epoch": 3, "model_state_dict": m.state_dict()}, "'model_state_dict'"),
        (lambda m: {"state_dict": prefixed(m.state_dict(), "model._orig_mod.")}, "'_orig_mod.'"),
        (lambda m: {"state_dict": {}, "model": m, 7: None}, "took the checkpoint's 'model'"),
    ],
)
def test_wrappers_and_prefixes_load_with_a_log_line(tmp_path, caplog, monkeypatch, save, logged):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # As in a worker
    caplog.set_level(logging.INFO)
    trained = net()
    torch.testing.assert_close(load(tmp_path, save(trained)).state_dict(), trained.state_dict())
    assert logged in caplog.text


@pytest.mark.parametrize("change", [lambda s: s.pop("0.bias"), lambda s: s.update(more=1)])
def test_keys_that_do_not_match_exactly_keep_torch_s_error(tmp_path, change):
    state = net().state_dict()
    change(state)
    with pytest.raises(RuntimeError, match=r'Unexpected key.*"epoch"'):
        load(tmp_path, {"epoch": 3, "state_dict": state})


def test_a_model_that_unwraps_its_own_checkpoint_still_gets_it_whole(tmp_path):
    class Unwrapping(nn.Linear):
        def load_state_dict(self, checkpoint):
            self.epoch = checkpoint["epoch"]
            return super().load_state_dict(checkpoint["model"])

    checkpoint = {"epoch": 3, "model": nn.Linear(2, 2).state_dict()}
    assert load(tmp_path, checkpoint, lambda: Unwrapping(2, 2)).epoch == 3


def in_main(monkeypatch, source):
    """The classes of `source`, as the script that defines them has them."""
    names = {"__name__": "__main__"}
    exec(source, names)
    classes = {name: value for name, value in names.items() if isinstance(value, type)}
    for name, value in classes.items():
        monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
    return classes


@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
@pytest.mark.parametrize("place", ["model file", "handler", "handler, before torch 1.6"])
def test_a_whole_model_from_main_is_found(spawn, monkeypatch, place):
    model = in_main(monkeypatch, NET)["Net"](3.0)
    if place == "model file":
        fields = {"serializedFile": "w.pth", "modelFile": "model.py"}
        source, files = HANDLER, {"model.py": NET, "w.pth": saved(nn.DataParallel(model))}
    else:
        fields = {"serializedFile": "w.pt"}
        file = io.BytesIO()
        torch.save(model, file, _use_new_zipfile_serialization=place == "handler")
        source, files = NET + HANDLER, {"w.pt": file.getvalue()}
    files["MAR-INF/MANIFEST.json"] = json.dumps({"model": fields})
    assert spawn(source, files=files).loaded().predict(b"x").json() == [3.0, 6.0]


@pytest.mark.parametrize("is_defined", [True, False])
def test_a_handler_s_own_pickle_finds_its_class(spawn, monkeypatch, is_defined):
    source = "class Scaler:\n    factor = 2\n"
    files = {"scaler.pkl": pickle.dumps(in_main(monkeypatch, source)["Scaler"]())}
    handler = """
import pickle
scaler = pickle.load(open("scaler.pkl", "rb"))

def handle(data, context):
    return [scaler.factor]
"""
    worker = spawn(source * is_defined + handler, files=files)
    if is_defined:
        assert worker.loaded().predict(b"x").json() == 2
    else:
        assert "Can't get attribute 'Scaler'" in worker.load_failure()["detail"]


@pytest.mark.parametrize("model_file", ["import absent_library", "raise SystemExit(2)"])
def test_a_model_file_that_cannot_be_imported_only_lends_nothing(spawn, model_file):
    handler = """
import __main__

is_notebook = hasattr(__main__, "get_ipython")

def handle(data, context):
    return [[is_notebook, __main__.handle is handle]]
"""
    manifest = json.dumps({"model": {"modelFile": "train.py"}})
    worker = spawn(handler, files={"train.py": model_file, "MAR-INF/MANIFEST.json": manifest})
    assert worker.loaded().predict(b"x").json() == [False, True]
