"""Run sample inputs alone and in a batch, and compare the answers."""

from __future__ import annotations

from collections.abc import Sequence

from flambeau.commands.check.compare import first_difference
from flambeau.commands.check.foreground import Answer, Sample, Worker, WorkerLost, start_worker
from flambeau.commands.check.inspection import Model, Settings
from flambeau.commands.check.report import Report, Verdict

_SHOWN_CHARS_MAX = 200


def try_samples(
    model: Model, settings: Settings, samples: Sequence[Sample], report: Report
) -> None:
    try:
        with start_worker(model, settings) as worker:
            report.add(Verdict.OK, "the handler loads")
            _Trial(model, worker, report).run(samples)
    except WorkerLost as error:
        report.add(Verdict.FAILS, f"the handler does not load: {error}")


class _Trial:
    def __init__(self, model: Model, worker: Worker, report: Report) -> None:
        self._worker = worker
        self._report = report
        self._batch_size: int = model.options["batchSize"]
        self._timeout_s: int = model.options["responseTimeout"]

    def run(self, samples: Sequence[Sample]) -> None:
        answered = []
        try:
            for sample in samples:
                answer = self._alone(sample)
                verdict = Verdict.FAILS if _is_error(answer) else Verdict.OK
                self._report.add(verdict, f"{sample.name} alone: {_shown(answer)}")
                if verdict is Verdict.OK and self._is_repeatable(sample, answer):
                    answered.append((sample, answer))
        except WorkerLost as error:
            self._report.add(Verdict.FAILS, f"{sample.name} alone: {error}")
            return
        if len(answered) == 1:
            self._report.add(Verdict.NOTE, "it takes two different inputs to show a mix-up")
        size = self._batch_size if self._batch_size > 1 else max(len(answered), 2)
        try:
            for start in range(0, len(answered), size):
                batch = answered[start : start + size]
                self._together(batch if len(batch) > 1 else [*batch, answered[0]])
        except WorkerLost as error:
            self._batch_fails(str(error))

    def _alone(self, sample: Sample) -> Answer:
        return self._worker.run([sample], self._timeout_s)[0]

    def _is_repeatable(self, sample: Sample, answer: Answer) -> bool:
        again = self._alone(sample)
        if _is_error(again):
            self._report.add(Verdict.FAILS, f"{sample.name} a second time: {_shown(again)}")
            return False
        if difference := _difference(answer, again):
            text = f"{sample.name} gets another answer each time, so it is not tried in a batch"
            self._report.add(Verdict.WARNING, f"{text}: {difference}")
        return difference is None

    def _together(self, batch: list[tuple[Sample, Answer]]) -> None:
        answers = self._worker.run([sample for sample, _ in batch], self._timeout_s)
        if failure := next(filter(_is_error, answers), None):
            self._batch_fails(_shown(failure))
            return
        differences = {
            sample.name: difference
            for (sample, alone), answer in zip(batch, answers)
            if (difference := _difference(alone, answer))
        }
        for name, difference in differences.items():
            self._report.add(
                Verdict.WARNING, f"{name} gets another answer in a batch: {difference}"
            )
        if not differences:
            self._report.add(Verdict.OK, f"a batch of {len(batch)} gives the same answers")

    def _batch_fails(self, cause: str) -> None:
        if self._batch_size > 1:
            self._report.add(Verdict.FAILS, f"a batch fails: {cause}")
        else:
            self._report.add(Verdict.WARNING, f"a batch fails, so keep batchSize at 1: {cause}")


def _is_error(answer: Answer) -> bool:
    return answer.status >= 400


def _difference(first: Answer, second: Answer) -> str | None:
    if first.status != second.status:
        return f"status {first.status} became {second.status}"
    return first_difference(bytes(first.body), bytes(second.body))


def _shown(answer: Answer) -> str:
    try:
        text = " ".join(answer.body.decode().split())
    except UnicodeError:
        return f"{answer.status}, {len(answer.body)} bytes"
    is_cut = len(text) > _SHOWN_CHARS_MAX and not _is_error(answer)
    return f"{answer.status} {text[:_SHOWN_CHARS_MAX]}..." if is_cut else f"{answer.status} {text}"
