"""The work of the trial's process: find the engine's files in the cache, or make and try them."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
from pathlib import Path
from typing import Any

import torch

from flambeau.acceleration import cache
from flambeau.acceleration.calls import Tensors, split_call, unusual_inputs
from flambeau.acceleration.engine import NAME, Engine, compile_for_host
from flambeau.acceleration.export import Style, export
from flambeau.acceleration.fingerprint import fingerprint
from flambeau.acceleration.memory import check_disk, check_memory
from flambeau.acceleration.offer import Call, Declined, Offer, describe_error
from flambeau.acceleration.purity import check_is_pure
from flambeau.acceleration.shapes import ShapeRule, shapes_of
from flambeau.acceleration.snapshot import Snapshot
from flambeau.acceleration.trial import Trial

GAIN_MIN = 1.05
#: A quicker model is accelerated only on request, since preparing costs more than it would save.
_AUTOMATIC_CALL_S_MIN = 0.001
_PROBE_BYTES = 1_000_000


def prepare(
    offer: Offer, real_call: Call | None, model_dir: str, precision: str, is_automatic: bool
) -> dict[str, Any]:
    """The verdict, with its `folder`. It is empty if only a real call can settle the matter."""
    with torch.no_grad():
        try:
            calls = [real_call] if real_call else offer.samples() if offer.samples else []
            form = split_call(calls[0])[0]
            # Cloning frees the tensors from the inference mode in which the handler made them.
            trial = Trial(offer, form, [[t.clone() for t in split_call(c)[1]] for c in calls])
            call_s = check_is_pure(offer.model, trial.eager, trial.samples[0])
        except Exception:
            if real_call:
                raise
            return {}  # The samples do not suit this model, or its first call sets something up.
        if is_automatic and call_s < _AUTOMATIC_CALL_S_MIN:
            raise Declined("The model takes under 1 ms. To try anyway, set acceleration: float32.")
        name = fingerprint(offer.model, model_dir, form, precision)
        verdict = _fetch(trial, cache.entry_path(name, model_dir), precision)
        if "reason" in verdict or _allowed(trial.samples, ShapeRule(verdict["conditions"])):
            return verdict
        # The entry was made for other shapes, and its export could not be made to take any.
        suffix = hashlib.sha256(repr(shapes_of(trial.samples[0])).encode()).hexdigest()[:8]
        return _fetch(trial, cache.entry_path(f"{name}-{suffix}", model_dir), precision)


def _fetch(trial: Trial, entry: Path, precision: str) -> cache.Verdict:
    def is_sound(verdict: cache.Verdict) -> bool:
        """Check cached files too, since no fingerprint can cover all that Python code reads."""
        try:
            samples = _allowed(trial.samples, ShapeRule(verdict["conditions"]))[:1]
            return not trial.agreement(Engine(entry, 1), samples, precision).complaint(precision)
        except Exception:
            return False

    verdict, is_cached = cache.fetch(entry, lambda to: _build(trial, to, precision), is_sound)
    return {
        **verdict,
        "folder": str(entry),
        "cached": is_cached,
        "form": str(trial.form),
        "unusual": unusual_inputs(trial.samples[0]),
    }


def _build(trial: Trial, folder: Path, precision: str) -> cache.Verdict:
    """Raises on trouble that may pass, such as a full disk, so that it is not cached."""
    from flambeau.acceleration.tuning import tune  # A cached engine needs no ONNX library.

    check_memory(trial.offer.model)
    check_disk(trial.offer.model, folder)
    source = folder / "export" / "model.onnx"
    source.parent.mkdir()
    facts: dict[str, Any] = {"engine": NAME}
    try:
        rule, unseen = _export(trial, source, folder)
        samples = _allowed(trial.samples, rule)
        graph = tune(trial, samples[:2] + unseen, source, folder)
        if precision == "int8":
            from flambeau.acceleration.int8 import compile_int8

            facts.update(compile_int8(trial, samples, graph, source.parent, folder))
        del graph
        engine = Engine(folder, 1)
        agreement = trial.agreement(engine, samples + unseen, precision)
        facts.update(agreement.facts(precision))
        if complaint := agreement.complaint(precision):
            raise Declined(complaint)
        snapshot = Snapshot(trial.offer.model)  # The worker pays for this check on every call.
        gain = trial.gain(lambda each: (snapshot.is_current(), engine.run(each)), samples[:4])
        facts["gain"] = round(gain, 2)
        if gain < GAIN_MIN:
            raise Declined(
                f"The engine is not faster here: it runs at {gain:.2f} of torch's speed."
            )
    except (OSError, MemoryError, ImportError):
        raise
    except Exception as error:
        # ONNX Runtime does not report a full disk as an OSError, so find out with a write.
        (folder / "probe").write_bytes(bytes(_PROBE_BYTES))
        return {"reason": describe_error(error), "facts": facts}
    shutil.rmtree(source.parent)
    return {"conditions": rule.conditions, "facts": facts}


def _export(trial: Trial, source: Path, folder: Path) -> tuple[ShapeRule, list[Tensors]]:
    """Use the first style of export that proves right."""
    *styles, last = Style
    if len({shapes_of(sample)[0][1:] for sample in trial.samples}) > 1:
        last = styles.pop()  # The inputs vary, as texts do, so one fixed shape would be of no use.
    for style in styles:
        with contextlib.suppress(Declined):
            return _export_and_check(trial, source, folder, style)
    return _export_and_check(trial, source, folder, last)


def _export_and_check(
    trial: Trial, source: Path, folder: Path, style: Style
) -> tuple[ShapeRule, list[Tensors]]:
    """Compile the model in float32. Returns its rule, and inputs that the export did not see."""
    try:
        exported = export(trial.offer.model, trial.form, trial.samples[0], source, style)
        compile_for_host(source, folder)
        engine = Engine(folder, 1)
    except (OSError, MemoryError, ImportError):
        raise
    except Exception as error:
        if "DataDependent" in type(error).__name__:
            raise Declined("The model's Python code branches on the values in a tensor.") from None
        raise Declined(f"The model could not be exported. {describe_error(error)}") from None
    unfit = trial.unfit_for_one(engine, exported.free_axes)
    rule = ShapeRule([*exported.conditions, *(f"s[{index}][{axis}] > 1" for index, axis in unfit)])
    if not rule.allows(shapes_of(trial.samples[0])):
        raise Declined("The export is not valid for the shapes that the model is called with.")
    unseen = trial.unseen_inputs(rule, exported.free_axes)
    try:
        agreement = trial.agreement(engine, [trial.samples[0], *unseen], "float32")
    except Exception as error:
        raise Declined(f"The engine failed in the trial. {describe_error(error)}") from None
    if complaint := agreement.complaint("float32"):
        raise Declined(complaint)
    return rule, unseen


def _allowed(samples: list[Tensors], rule: ShapeRule) -> list[Tensors]:
    return [sample for sample in samples if rule.allows(shapes_of(sample))]
