"""Cut a batch into slices, so that one slice's pre-processing overlaps another's inference."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

STAGES = ("preprocess", "inference", "postprocess")


class MicroBatching:
    """Runs each stage on threads of its own. A handler's `__init__` sets one as `self.handle`."""

    def __init__(
        self,
        parent_handler: Any,
        micro_batch_size: int = 1,
        parallelism: Mapping[str, int] | None = None,
    ) -> None:
        self.handler = parent_handler
        self.micro_batch_size = micro_batch_size
        self._thread = threading.local()
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._parallelism = dict.fromkeys(STAGES, 1)
        self.parallelism = parallelism or {}

    @property
    def parallelism(self) -> Mapping[str, int]:
        """Each stage's number of threads. Assigning changes only the stages that are named."""
        return dict(self._parallelism)

    @parallelism.setter
    def parallelism(self, threads: Mapping[str, int]) -> None:
        for stage, count in threads.items():
            if stage not in STAGES or count < 1:
                raise ValueError(f"{stage}: {count} must give one of {STAGES} at least 1 thread")
        self._parallelism.update(threads)
        self.shutdown()

    def get_micro_batch_idx(self) -> int | None:
        """The number of the slice that this thread is working on, or None outside a stage."""
        return getattr(self._thread, "index", None)

    def shutdown(self) -> None:
        """End the threads. The next batch starts new ones."""
        pools, self._pools = self._pools, {}
        for pool in pools.values():
            pool.shutdown()

    def __call__(self, data: Any, context: Any) -> Any:
        self.handler.context = context
        if _needs_whole_batch(context) and hasattr(type(self.handler), "handle"):
            return type(self.handler).handle(self.handler, data, context)
        started = time.perf_counter()
        self.handler.explain = False
        results = self.handle(data)
        elapsed_ms = round((time.perf_counter() - started) * 1000, 2)
        context.metrics.add_time("HandlerTime", elapsed_ms, None, "ms")
        return results

    def handle(self, data: Any) -> list[Any]:
        """Run the stages on every slice, and join the results in order."""
        size = self.micro_batch_size
        if size < 1:
            raise ValueError(f"micro_batch_size is {size}, but must be at least 1")
        if not self._pools:
            self._pools = {
                stage: ThreadPoolExecutor(count, stage)
                for stage, count in self._parallelism.items()
            }
        slices = [data[start : start + size] for start in range(0, len(data), size)]
        futures: list[Future[Any]] = [Future() for _ in slices]
        for index, rows in enumerate(slices):
            self._submit(0, index, rows, futures[index])
        wait(futures)  # Wait even after an error, so that no stage runs on into the next batch.
        parts = [future.result() for future in futures]
        results = [result for part in parts for result in part]
        if len(results) == len(data) and list(map(len, parts)) != list(map(len, slices)):
            # The total is right, so no later check would notice that answers go to the wrong
            # clients.
            raise ValueError("postprocess must return one result for each row of its slice")
        return results

    def _submit(self, stage: int, index: int, value: Any, done: Future[Any]) -> None:
        def run() -> None:
            self._thread.index = index
            try:
                output = getattr(self.handler, STAGES[stage])(value)
                if stage + 1 < len(STAGES):
                    self._submit(stage + 1, index, output, done)
                else:
                    done.set_result(output)
            except BaseException as error:
                done.set_exception(error)

        self._pools[STAGES[stage]].submit(run)


def _needs_whole_batch(context: Any) -> bool:
    if os.environ.get("ENABLE_TORCH_PROFILER", "").lower() not in ("", "0", "false", "no", "off"):
        return True
    return any(context.get_request_header(0, kind) == "True" for kind in ("describe", "explain"))
