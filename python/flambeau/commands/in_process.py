"""Load a handler and run its batches in the caller's own process, as tests and scripts do.

No server uses this module. Batches and replies have the form that TorchServe's worker gives them,
since that is the form that existing callers build and read.
"""

from __future__ import annotations

import abc
import json
import logging
import os
import struct
import time
from collections.abc import Mapping
from typing import Any

from flambeau import TORCHSERVE_VERSION
from flambeau.batch.failures import Failure, batch_failure, shape_failure
from flambeau.context import Context, RequestProcessor
from flambeau.files.model_files import MANIFEST_PATH, manifest_field, read_model_config
from flambeau.metrics.cache import MetricsCache
from flambeau.worker.loader import Handle, load_handler
from flambeau.worker.results import ResultEncoder
from flambeau.worker.wire import OUTCOME_FAILED, RESULT, Request

logger = logging.getLogger(__name__)

PREDICTION_METRIC = "PredictionTime"
_MORE_FOLLOWS = "ts_stream_next"  # A header of each part of a streamed answer.
_NUMBER = struct.Struct("!i")
_BODY_BYTES_MAX = 2**31 - 1  # The most that a reply's signed 32-bit length can say.


class Service:
    """A handler's entry point, with its context."""

    def __init__(
        self,
        model_name: str,
        model_dir: str,
        manifest: dict[str, Any] | None,
        entry_point: Any,
        gpu: int | None,
        batch_size: int,
        limit_max_image_pixels: bool = True,
        metrics_cache: Any = None,
    ) -> None:
        self._entry_point: Handle = entry_point
        self._context = context = Context(
            model_name,
            model_dir,
            manifest,
            batch_size,
            gpu,
            TORCHSERVE_VERSION,
            limit_max_image_pixels,
            metrics_cache,
            read_model_config(model_dir, manifest),
        )
        if metrics_cache is None:
            context.metrics = MetricsCache(context)
        else:
            metrics_cache.model_name = model_name

    @property
    def context(self) -> Context:
        return self._context

    def set_cl_socket(self, cl_socket: Any) -> None:
        """Give the socket to which a streaming handler's chunks are written. None drops them."""
        self.cl_socket = cl_socket
        self._context.cl_socket = None if cl_socket is None else _Chunks(cl_socket, self._context)

    @staticmethod
    def retrieve_data_for_inference(
        batch: Any,
    ) -> tuple[list[RequestProcessor], list[dict[str, Any]], dict[int, str]]:
        """Split a batch into its requests' headers, the handler's rows, and the requests' ids."""
        if batch is None:
            raise ValueError("Received invalid inputs: the batch must be a list of requests")
        processors, rows, ids = [], [], {}
        for index, request in enumerate(batch):
            parts = request["parameters"]
            headers: dict[str, Any] = {
                part["name"]: {"content-type": part["contentType"]} for part in parts
            }
            for header in request.get("headers") or ():
                headers[header["name"].decode()] = header["value"].decode()
            processors.append(RequestProcessor(headers))
            rows.append({part["name"]: part["value"] for part in parts})
            ids[index] = request["requestId"].decode()
        return processors, rows, ids

    def predict(self, batch: Any) -> bytearray:
        """Run the handler. A handler's error becomes a reply with an error status."""
        context = self._context
        context.request_processor, rows, ids = self.retrieve_data_for_inference(batch)
        context.request_ids = context.metrics.request_ids = ids
        started = time.perf_counter()
        try:
            results = self._entry_point(rows, context)
        except Exception as error:
            logger.warning("The handler of %s failed", context.model_name, exc_info=error)
            return _failure_reply(batch_failure(error), ids)
        if not isinstance(results, list) or len(results) != len(rows):
            return _failure_reply(shape_failure(results, len(rows)), ids)
        elapsed_ms = round((time.perf_counter() - started) * 1000, 2)
        context.metrics.add_time(PREDICTION_METRIC, elapsed_ms)
        for index in ids:
            if _MORE_FOLLOWS in context.get_response_headers(index):
                context.set_response_header(index, _MORE_FOLLOWS, "false")
        answers = [_answer(context, index, ids[index], it) for index, it in enumerate(results)]
        return _reply(200, "Prediction success", answers)


class ModelLoader(abc.ABC):
    @abc.abstractmethod
    def load(self, model_name: str, model_dir: str, *args: Any, **kwargs: Any) -> Service: ...


class TsModelLoader(ModelLoader):
    def load(
        self,
        model_name: str,
        model_dir: str,
        handler: str | None = None,
        gpu_id: int | None = None,
        batch_size: int | None = None,
        envelope: str | None = None,
        limit_max_image_pixels: bool = True,
        metrics_cache: Any = None,
    ) -> Service:
        """Import and initialise a handler. The caller puts `model_dir` on `sys.path`."""
        from flambeau.envelopes.choosing import choose_envelope

        manifest = _read_manifest(model_dir)
        handler = handler or manifest_field(manifest, "handler")
        if not handler:
            raise ValueError(f"No handler was given, and {model_dir} has no manifest to name one")
        wrap = choose_envelope(envelope, "plain") if envelope else None
        size = batch_size or 1
        service = Service(
            model_name,
            model_dir,
            manifest,
            None,
            gpu_id,
            size,
            limit_max_image_pixels,
            metrics_cache,
        )
        handle = load_handler(handler, service.context)
        service._entry_point = handle if wrap is None else wrap(handle, service.context)
        return service


class ModelLoaderFactory:
    @staticmethod
    def get_model_loader() -> TsModelLoader:
        return TsModelLoader()


class _Chunks:
    """Takes the place of a worker's connection, and writes each set of chunks as a reply."""

    def __init__(self, socket: Any, context: Context) -> None:
        self._socket = socket
        self._context = context

    def send_chunks(self, chunks: Any, ids: Mapping[int, str], message: str, code: int) -> None:
        for index in ids:
            self._context.set_response_header(index, _MORE_FOLLOWS, "true")
        answers = [_answer(self._context, index, ids[index], chunks[index]) for index in ids]
        self._socket.sendall(_reply(code, message, answers))

    def is_cancelled(self, request_id: str | None) -> bool:
        return False


def _read_manifest(model_dir: str) -> Any:
    try:
        with open(os.path.join(model_dir, MANIFEST_PATH), "rb") as file:
            return json.load(file)
    except FileNotFoundError:
        return None


def _answer(context: Context, index: int, request_id: str, result: object) -> bytes:
    """One request's part of a reply. The worker's own encoder checks and serialises the result."""
    processor = context._processor(index)
    request: Request = (0, request_id.encode(), b"", {}, None)
    (_, head, *body), _ = ResultEncoder(_BODY_BYTES_MAX).encode([request], [result], [processor], 0)
    _, status, outcome, *_ = RESULT.unpack_from(head)
    if outcome == OUTCOME_FAILED:
        return _entry(request_id, status, "", {}, b"".join(body))
    phrase = processor.get_response_status_phrase() or ""
    return _entry(request_id, status, phrase, processor.get_response_headers(), b"".join(body))


def _failure_reply(failure: Failure, ids: Mapping[int, str]) -> bytearray:
    entries = [_entry(request_id, failure.status, "", {}, b"error") for request_id in ids.values()]
    return _reply(failure.status, failure.message, entries)


def _entry(
    request_id: str, status: int, phrase: str, headers: dict[str, Any], body: bytes
) -> bytes:
    fields = [request_id, headers.get("content-type") or "", status, phrase, len(headers)]
    fields += [it if isinstance(it, bytes) else str(it) for pair in headers.items() for it in pair]
    return _pack(*fields, body)


def _reply(status: int, message: str, entries: list[bytes]) -> bytearray:
    return bytearray().join([_pack(status, message), *entries, _pack(-1)])


def _pack(*fields: int | str | bytes) -> bytes:
    """A number takes four bytes. Text and bytes follow their length."""
    packed = []
    for field in fields:
        if isinstance(field, int):
            packed.append(_NUMBER.pack(field))
        else:
            data = field.encode() if isinstance(field, str) else field
            packed += [_NUMBER.pack(len(data)), data]
    return b"".join(packed)
