"""Read what the `handlers.FAULTY` handler has been asked to run."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Attempt:
    """One batch that a worker began."""

    pid: int
    tags: list[str]
    faults: list[str | None]
    loaded_ns: int = 0
    resumed: Sequence[str] = ()  # In continuous batching, the step's requests that had begun

    @property
    def process(self) -> tuple[int, int]:
        """A pid alone is not enough: a busy machine uses it again within minutes."""
        return self.pid, self.loaded_ns


class Journal:
    """Give `config` to the model."""

    def __init__(self, path: Path) -> None:
        self.config = {"journal": str(path)}
        self._path = path
        path.touch()

    def __iter__(self) -> Iterator[Attempt]:
        with self._path.open() as lines:
            for line in lines:
                yield Attempt(*json.loads(line))

    def batches_of(self, tag: str) -> list[list[str]]:
        """The sorted tags of each batch that held `tag`."""
        return [sorted(attempt.tags) for attempt in self if tag in attempt.tags]
