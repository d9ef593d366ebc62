"""Rewrite an exported graph to be faster, and keep each rewrite only if the trial bears it out."""

from __future__ import annotations

from pathlib import Path

import onnx

from flambeau.acceleration.attention import without_head_copies
from flambeau.acceleration.calls import Tensors
from flambeau.acceleration.engine import Engine, compile_for_host
from flambeau.acceleration.graph import has_subgraphs
from flambeau.acceleration.shapes import shapes_of
from flambeau.acceleration.trial import Trial, speedup
from flambeau.acceleration.winograd import with_winograd

#: Winograd's weights are larger, so it has to win by more than the noise of a timing.
_WINOGRAD_GAIN_MIN = 1.03


def tune(trial: Trial, inputs: list[Tensors], source: Path, folder: Path) -> onnx.ModelProto:
    """Return the best form of the graph in the file `source`.

    `folder` holds that graph compiled, and afterwards holds the best form. Each form is checked on
    `inputs`, and timed on the first of them.
    """
    best = onnx.load(source)
    if has_subgraphs(best.graph):
        return best
    scratch = source.with_name("tuned")
    scratch.mkdir()
    for rewrite, gain_min in (
        (without_head_copies, 0),  # It only removes work, though less than a timing would show.
        (lambda model: with_winograd(model, shapes_of(inputs[0])), _WINOGRAD_GAIN_MIN),
    ):
        try:
            if (variant := rewrite(best)) is None:
                continue
            engine = compile_variant(variant, source.parent, scratch)
            if trial.agreement(engine, inputs, "float32").complaint("float32"):
                continue
        except (OSError, MemoryError):
            raise
        except Exception:  # The graph works without the rewrite.
            continue
        if not gain_min or speedup(Engine(folder, 1).run, engine.run, inputs[:1]) >= gain_min:
            best = variant
            for file in scratch.iterdir():
                file.replace(folder / file.name)
    return best


def compile_variant(model: onnx.ModelProto, work_folder: Path, folder: Path) -> Engine:
    """Compile `model` into `folder`, by way of a file in `work_folder`."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)  # Saving takes the weights out of a model.
    file = work_folder / "variant.onnx"
    file.with_suffix(".data").unlink(missing_ok=True)  # Saving would append to it.
    onnx.save(copy, file, save_as_external_data=True, location="variant.data")
    del copy
    compile_for_host(file, folder)
    return Engine(folder, 1)
