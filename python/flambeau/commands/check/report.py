"""Print findings as they come, and count them."""

from __future__ import annotations

import enum
from collections import Counter


class Verdict(enum.Enum):
    OK = "ok"
    NOTE = "note"
    IGNORED = "ignored"
    WARNING = "warning"
    FAILS = "FAILS"


class Report:
    def __init__(self) -> None:
        self._counts: Counter[Verdict] = Counter()

    @property
    def failed(self) -> bool:
        return self._counts[Verdict.FAILS] > 0

    def heading(self, text: str) -> None:
        print(_printable(text), flush=True)

    def add(self, verdict: Verdict, text: str) -> None:
        self._counts[verdict] += 1
        print(f"  {verdict.value:<8} {_printable(text)}", flush=True)

    def summarise(self) -> None:
        counts = self._counts
        print(
            f"\nFailures: {counts[Verdict.FAILS]}. Warnings: {counts[Verdict.WARNING]}. "
            f"Ignored: {counts[Verdict.IGNORED]}."
        )


def _printable(text: str) -> str:
    """Escape line breaks and terminal codes, which an archive or a handler can put in `text`."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
