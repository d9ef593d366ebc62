"""One model's way from torch to the engine, and the choice between the two for each call."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from flambeau.acceleration import cache
from flambeau.acceleration.agreement import compare
from flambeau.acceleration.background import Result, run_in_background
from flambeau.acceleration.calls import Form, Tensors, split_call, split_output, unusual_inputs
from flambeau.acceleration.engine import Engine
from flambeau.acceleration.offer import Call, Declined, Offer, describe_error
from flambeau.acceleration.shapes import ShapeRule, shapes_of
from flambeau.acceleration.snapshot import Snapshot
from flambeau.acceleration.switch import Switch

if TYPE_CHECKING:
    from flambeau.acceleration.start import Reporter

#: A call runs on torch too once the engine has worked this many times as long as the last check.
_CHECK_INTERVAL = 200
#: A check allows this many times the trial's error, so that one odd input does not end the gain.
_CHECK_SLACK = 10
#: After this many predictions in a row on a model that has changed, the export is given up.
_CHANGED_CALLS_MAX = 32


class Accelerator:
    """Moves from waiting for a call, to preparing, to active. It may be declined at any point."""

    def __init__(self, offer: Offer, model_dir: str, reporter: Reporter, is_automatic: bool):
        self._offer = offer
        self._model_dir = model_dir
        self._reporter = reporter
        self._is_automatic = is_automatic
        self._pid = os.getpid()
        self._lock = threading.Lock()  # Handlers may call a model from several threads.
        self._is_waiting = False
        self._has_told_obstacle = False
        self._engine: Engine | None = None
        self._facts: dict[str, Any] = {}
        self._rule = ShapeRule([])
        self._form_text = ""  # The trial's process names the form of its calls as text.
        self._unusual: set[int] = set()  # The inputs that were unusual in the trial too
        self._input_form: Form | None = None
        self._output_form: Form | None = None  # Known after the first check.
        self._check_due_s = 0.0
        self._changed_calls = 0
        self._switch = Switch(offer.model, self._route)
        self._snapshot: Snapshot

    def start(self) -> None:
        if self._offer.samples is None:
            self._wait()
        else:
            self._prepare(None)

    def _route(self, call: Call) -> Any:
        engine = self._engine
        if (engine is None and not self._is_waiting) or os.getpid() != self._pid:
            return self._switch.eager(call)
        is_suitable = False
        try:
            _check_mode(self._offer.model)
            form, tensors = split_call(call)
            is_suitable = engine is None or self._fits(form, tensors)
        except Declined as obstacle:
            if engine is None and not self._has_told_obstacle:
                self._has_told_obstacle = True
                self._reporter.preparing(reason=f"It is waiting for a suitable call. {obstacle}")
        except Exception as error:  # A model that upsets these checks must still get its answer.
            self._decline(describe_error(error))
        if not is_suitable:
            return self._switch.eager(call)
        if engine is None:
            return self._learn_from(call, form, tensors)
        return self._run(engine, call, tensors)

    def _wait(self) -> None:
        self._reporter.preparing(reason="It is waiting for the first request.")
        self._is_waiting = True

    def _learn_from(self, call: Call, form: Form, tensors: Tensors) -> Any:
        """Answer with torch, and then start the trial on this call's inputs."""
        sample = form.call([tensor.clone() for tensor in tensors])
        output = self._switch.eager(call)
        with self._lock:
            is_first, self._is_waiting = self._is_waiting, False
        if is_first:
            self._prepare(sample)
        return output

    def _prepare(self, real_call: Call | None) -> None:
        def job() -> Result:
            self._switch.remove()
            from flambeau.acceleration.preparation import prepare

            precision = self._reporter.precision
            return prepare(self._offer, real_call, self._model_dir, precision, self._is_automatic)

        self._reporter.preparing()
        threads = torch.get_num_threads()
        try:
            self._snapshot = Snapshot(self._offer.model)
            run_in_background(job, lambda verdict: self._take(verdict, threads))
        except Exception as error:
            self._decline(describe_error(error))

    def _take(self, verdict: Result, threads: int) -> None:
        """Runs on a thread of its own, so that requests do not wait for the engine to load."""
        with contextlib.suppress(OSError):  # The server may have hung up.
            if not verdict:
                self._wait()
                return
            self._facts = verdict.get("facts", {})
            if "reason" in verdict:
                self._decline(verdict["reason"])
                return
            try:
                self._form_text = verdict["form"]
                self._rule = ShapeRule(verdict["conditions"])
                self._unusual = set(verdict["unusual"])
                folder = Path(verdict["folder"])
                engine = Engine(folder, threads, lambda: cache.check_is_same(folder, verdict))
            except Exception as error:
                self._decline(f"The engine could not be loaded. {describe_error(error)}")
                return
            with self._lock:  # A check that fails at once must be reported after this.
                self._engine = engine
                self._offer.on_switch(True)
                self._reporter.active(**self._facts, cached=verdict["cached"])

    def _fits(self, form: Form, tensors: Tensors) -> bool:
        if form != self._input_form:
            if str(form) != self._form_text:
                return False
            self._input_form = form
        if not self._rule.allows(shapes_of(tensors)):
            return False
        if not self._unusual.issuperset(unusual_inputs(tensors)):
            return False
        if self._snapshot.is_current():
            self._changed_calls = 0
            return True
        self._changed_calls += 1
        if self._changed_calls == _CHANGED_CALLS_MAX:
            self._decline("The model's weights, attributes or hooks changed after the export.")
        return False

    def _run(self, engine: Engine, call: Call, tensors: Tensors) -> Any:
        started = time.perf_counter()
        try:
            outputs = engine.run(tensors)
        except Exception as error:
            failure = describe_error(error)
        else:
            self._check_due_s -= time.perf_counter() - started
            if self._output_form is None or self._check_due_s <= 0:
                return self._check(call, outputs)
            return self._output_form.fill(outputs)
        # If the input is at fault, torch raises the error that the handler expects.
        output = self._switch.eager(call)
        self._decline(f"The engine failed on a call that torch answered. {failure}")
        return output

    def _check(self, call: Call, outputs: Tensors) -> Any:
        """Compare with torch on a real call, in case the model reads what no snapshot covers."""
        started = time.perf_counter()
        output = self._switch.eager(call)
        self._check_due_s = (time.perf_counter() - started) * _CHECK_INTERVAL
        precision, digest = self._reporter.precision, self._offer.digest
        try:
            form, expected = split_output(output)
            if precision == "int8" and digest:
                agreement = compare(digest(call, outputs), digest(call, expected))
            else:
                agreement = compare(outputs, expected)
            if complaint := agreement.complaint(precision, _CHECK_SLACK):
                self._facts.update(agreement.facts(precision))
                raise Declined(f"A check on a real request failed. {complaint}")
            self._output_form = form
            return form.fill(outputs)
        except Exception as error:
            self._decline(describe_error(error))
            return output

    def _decline(self, reason: str) -> None:
        with self._lock:
            self._engine = None
            self._switch.remove()
            self._offer.on_switch(False)
            self._reporter.declined(reason, **self._facts)


def _check_mode(model: torch.nn.Module) -> None:
    if torch.is_grad_enabled():
        raise Declined("The handler calls the model outside torch.no_grad or inference_mode.")
    if getattr(model, "training", False):  # A frozen TorchScript model has no such attribute.
        raise Declined("The model is in training mode.")
    if torch.is_autocast_enabled("cpu"):
        raise Declined("The handler calls the model under autocast.")
    if torch._C._autograd._profiler_enabled():
        raise Declined("The model is being profiled.")
    is_traced = torch.compiler.is_compiling() or torch._C._get_tracing_state() is not None
    if is_traced or torch._C._are_functorch_transforms_active():
        raise Declined("The handler traces or transforms the model.")
