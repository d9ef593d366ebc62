"""Write frames to the server."""

from __future__ import annotations

import json
import logging
import mmap
import os
import threading
from typing import Any, Union

from flambeau.batch.failures import clean_text
from flambeau.metrics.sample import Metric
from flambeau.metrics.sink import log_metric
from flambeau.worker.forks import exit_child
from flambeau.worker.shared_memory import fill_slot
from flambeau.worker.wire import (
    ACCELERATION,
    FRAME,
    JSON_BYTES_MAX,
    METRICS,
    RESULTS,
    RESULTS_FRAME,
    RESULTS_IN_SLOT,
    SHARES_MEMORY,
    Bytes,
    Request,
    frame,
)

logger = logging.getLogger(__name__)

_JOIN_BYTES_MAX = 32 * 1024  # Below this, copying the parts together is cheaper than gathering.
_SLOT_BYTES_MIN = 128 * 1024  # Below this, the socket is as fast as a slot.
_GATHER_PARTS_MAX = 1024  # IOV_MAX
_METRIC_TYPES = ("counter", "gauge", "histogram")

_Part = Union[bytes, bytearray, memoryview]


class Writer:
    """The outgoing half of the socket. Any thread may use it."""

    def __init__(self, fd: int) -> None:
        #: The requests of the running batch, or None once `send` has written its answer. Metrics
        #: are held back while a batch runs, and go out with that answer.
        self.running: list[Request] | None = None
        #: Hold this to keep `running` from being cleared.
        self.lock = threading.RLock()
        #: The worker's process. A child that the handler forks has another, and must not write.
        self.pid = os.getpid()
        self._fd = fd
        self._slots: mmap.mmap | None = None
        self._held: list[bytes] = []
        self._held_bytes = 0

    def exit_if_forked(self, error: BaseException | None = None) -> None:
        """End a child of the handler that has come back into the worker's code."""
        if os.getpid() != self.pid:
            exit_child(error)

    def refuse_if_forked(self) -> None:
        if os.getpid() != self.pid:
            raise RuntimeError(
                "Only the worker can reach its clients, not a process that it forked"
            )

    def share_memory(self, slots: mmap.mmap) -> None:
        """Tell the server that large values may pass through shared memory in both directions."""
        self._slots = slots
        self.send_frame(SHARES_MEMORY)

    def send(self, parts: list[Bytes], size: int) -> None:
        """Write a frame of `size` bytes, and any held metrics, in one system call."""
        if os.getpid() != self.pid:
            exit_child()
        self.lock.acquire()  # This costs half as much as `with`, and runs for every batch.
        try:
            self.running = None
            if size >= _SLOT_BYTES_MIN:
                parts, size = self._move_to_slot(parts, size)
            if self._held:
                # Metrics go first, so that a client who has its answer also finds it counted.
                parts.insert(0, self._take_metrics())
                size += len(parts[0])
            if size > _JOIN_BYTES_MAX:
                self._write_all(list(parts))
                return
            data = b"".join(parts)
            written = os.write(self._fd, data)
            if written < size:
                self._write_all([data[written:]])
        finally:
            self.lock.release()

    def send_interim(self, parts: list[Bytes]) -> None:
        """Write a frame, and any held metrics, that does not end the running batch."""
        with self.lock:
            metrics = [self._take_metrics()] if self._held else []
            self._write_all([*metrics, *parts])

    def send_frame(self, kind: int, payload: bytes = b"") -> None:
        data = frame(kind, payload)
        self.send([data], len(data))

    def send_acceleration(self, report: dict[str, Any]) -> None:
        if "reason" in report:
            report = {**report, "reason": clean_text(report["reason"])}
        with self.lock:
            self._write_all([frame(ACCELERATION, json.dumps(report).encode())])

    def send_metric(self, metric: Metric) -> None:
        if os.getpid() != self.pid:
            # The handler forked, and the lock cannot keep a child's writes apart.
            log_metric(metric)
            return
        record = _metric_json(metric)
        size = len(record) + 1  # With the comma or bracket that follows it
        if size >= JSON_BYTES_MAX:
            logger.warning("Dropped metric %.100s: it is larger than 1 MiB", metric.name)
            return
        with self.lock:
            if self._held_bytes + size >= JSON_BYTES_MAX:
                self._write_all([self._take_metrics()])
            self._held.append(record)
            self._held_bytes += size
            if self.running is None:
                self._write_all([self._take_metrics()])

    def _move_to_slot(self, parts: list[Bytes], size: int) -> tuple[list[Bytes], int]:
        """Put a lone `RESULTS` frame in a slot if one is free. Returns what the socket gets."""
        head = parts[0]
        is_results = len(head) == RESULTS_FRAME.size and FRAME.unpack_from(head)[1] == RESULTS
        if self._slots is None or not is_results:
            return parts, size
        slot = fill_slot(self._slots, parts, size)
        return (
            (parts, size) if slot is None else ([FRAME.pack(0, RESULTS_IN_SLOT, slot)], FRAME.size)
        )

    def _take_metrics(self) -> bytes:
        records, self._held, self._held_bytes = self._held, [], 0
        return frame(METRICS, b"[%b]" % b",".join(records))

    def _write_all(self, parts: list[_Part]) -> None:
        """Write without copying. A signal can cut a write short, even on a blocking socket."""
        first = 0
        while first < len(parts):
            written = os.writev(self._fd, parts[first : first + _GATHER_PARTS_MAX])
            while first < len(parts) and written >= len(parts[first]):
                written -= len(parts[first])
                first += 1
            if written:
                parts[first] = memoryview(parts[first])[written:]


def _metric_json(metric: Metric) -> bytes:
    record = {
        "name": clean_text(metric.name),
        "unit": clean_text(metric.unit),
        "type": metric.metric_method if metric.metric_method in _METRIC_TYPES else "gauge",
        "value": float(metric.value),
        "dimensions": [[clean_text(d.name), clean_text(d.value)] for d in metric.dimensions],
        "request_id": clean_text(metric.request_id) if metric.request_id else None,
    }
    return json.dumps(record).encode()
