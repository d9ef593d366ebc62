"""Decide which sentences share the next batch. No model, no clock.

Jobs are served round-robin. Each batch starts with the oldest sentence of the job that is next,
so every job advances once a round, however many others come and go.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from flambeau.translation.engines import Row

READ_CHARS_PER_STEP = 32_768  # Shared among the jobs that have text left to read.
WAITING_MAX = 256  # How far a job reads ahead, to find sentences of like length.
_SLACK_TOKENS = 8


class Output(NamedTuple):
    text: str
    tokens: int
    is_truncated: bool
    has_unknown: bool  # The model wrote its token for an unknown piece, which has no text.


@dataclass(eq=False)
class Sentence:
    row: Row
    receive: Callable[[Output], None]  # It may add more sentences to its job.


@dataclass(eq=False)
class Job:
    #: Splits the job's text a little at a time. Each item has the number of characters read, and
    #: the sentences found in them.
    reader: Iterator[tuple[int, list[Sentence]]] | None
    waiting: list[Sentence] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return self.reader is None and not self.waiting


class Planner:
    def __init__(self, tokens_max: int) -> None:
        """`tokens_max` limits a batch's size with padding. A single sentence may exceed it."""
        self._tokens_max = tokens_max
        self._rotation: dict[Job, None] = {}  # The job to serve next comes first.
        self._last: Job | None = None

    def add(self, job: Job) -> None:
        self._rotation[job] = None

    def remove(self, job: Job) -> None:
        del self._rotation[job]

    def next_batch(self) -> list[Sentence]:
        """Take the next batch's sentences from their jobs. Empty if none has been read yet."""
        # The job that was served last goes to the back only now, so that it also goes behind the
        # jobs that arrived while its batch ran.
        if self._last and self._last in self._rotation:
            self.remove(self._last)
            self.add(self._last)
        self._read()
        self._last = owner = next((job for job in self._rotation if job.waiting), None)
        if owner is None:
            return []
        batch = self._fill(owner)
        taken = set(batch)
        for job in self._rotation:
            job.waiting = [sentence for sentence in job.waiting if sentence not in taken]
        return batch

    def _read(self) -> None:
        hungry = [job for job in self._rotation if job.reader and len(job.waiting) < WAITING_MAX]
        for job in hungry:
            chars_left = READ_CHARS_PER_STEP / len(hungry)
            while job.reader and chars_left > 0 and len(job.waiting) < WAITING_MAX:
                work = next(job.reader, None)
                if work is None:
                    job.reader = None
                else:
                    chars_left -= max(work[0], 1)
                    job.waiting += work[1]

    def _fill(self, owner: Job) -> list[Sentence]:
        """Build a batch around the oldest sentence of `owner`.

        The owner's other sentences are tried first, then those of other jobs. Within each group,
        the nearest in length come first.
        """
        first = owner.waiting[0]
        shortest = longest = wanted = len(first.row.source)

        def distance(sentence: Sentence) -> int:
            return abs(len(sentence.row.source) - wanted)

        others = (s for job in self._rotation if job is not owner for s in job.waiting)
        batch = [first]
        for sentence in sorted(owner.waiting[1:], key=distance) + sorted(others, key=distance):
            length = len(sentence.row.source)
            low, high = min(shortest, length), max(longest, length)
            if high <= 2 * low + _SLACK_TOKENS and high * (len(batch) + 1) <= self._tokens_max:
                batch.append(sentence)
                shortest, longest = low, high
        return batch
