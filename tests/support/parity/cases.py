"""The vocabulary that the tables of cases are written in.

In targets, headers, bodies and properties, $SITE stands for the server's folder, $WEB for a
loopback web server that serves $SITE/web, and $INFERENCE_KEY, $MANAGEMENT_KEY and $API_KEY for the
current keys. With FIRST_ in front, they stand for the keys at start-up.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from support.site import Site


@dataclass(frozen=True)
class Difference:
    """Flambeau's answer where it is deliberately not TorchServe's."""

    id: str  # Names an entry of docs/migrating.md.
    status: int
    fields: Mapping[str, Any]  # The JSON body has at least these.


@dataclass(frozen=True)
class Case:
    port: str
    method: str
    target: str
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    difference: Difference | None = None

    def differs(self, id: str, status: int, /, **fields: Any) -> "Case":
        return replace(self, difference=Difference(id, status, fields))

    def with_key(self, key: str) -> "Case":
        return replace(self, headers={**self.headers, "Authorization": f"Bearer {key}"})


@dataclass(frozen=True)
class Settle:
    """Wait until a model has this many workers, all ready, so that later answers are stable."""

    model: str
    workers: int


@dataclass(frozen=True)
class Scenario:
    """Steps that run in order against one server."""

    name: str
    prepare: Callable[[Site], None]
    steps: Sequence[Case | Settle]
    properties: Mapping[str, object] = field(default_factory=dict)
    shares_one_port: bool = False

    def labelled_steps(self) -> list[tuple[str, Case | Settle]]:
        """A label changes with its request, so that an outdated recording cannot match."""
        seen: Counter[str] = Counter()
        labelled = []
        for step in self.steps:
            label = f"{self.name}: {_summarise(step)}" if isinstance(step, Case) else ""
            seen[label] += 1
            labelled.append((label if seen[label] == 1 else f"{label} #{seen[label]}", step))
        return labelled

    def cases(self) -> dict[str, Case]:
        return {label: step for label, step in self.labelled_steps() if isinstance(step, Case)}


def _summarise(case: Case) -> str:
    summary = f"{case.port} {case.method} {case.target[:120]}"
    if case.body or case.headers:
        digest = hashlib.sha256(repr((case.body, sorted(case.headers.items()))).encode())
        summary += f" ({digest.hexdigest()[:6]})"
    return summary


def _on_port(port: str) -> Callable[..., Case]:
    def case(line: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> Case:
        method, target = line.split(" ")
        return Case(port, method, target, body, headers)

    return case


infer = _on_port("inference")
manage = _on_port("management")
metrics = _on_port("metrics")

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
