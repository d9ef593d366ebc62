"""The handler of translation models. It runs in continuous mode, one batch of sentences a step."""

from __future__ import annotations

import importlib.metadata
import json
import logging
import time
from pathlib import Path
from typing import Any, NamedTuple

from flambeau import __version__
from flambeau.batch.pending import PENDING
from flambeau.context import Context
from flambeau.translation import about
from flambeau.translation.document import Document
from flambeau.translation.languages import Language, UnknownLanguage
from flambeau.translation.options import Options
from flambeau.translation.parameters import BadRequest, read_prediction, read_translate
from flambeau.translation.passage import Flaw
from flambeau.translation.profile import RECORD_FILE
from flambeau.translation.translator import Translator, open_translator

logger = logging.getLogger(__name__)

_SETTINGS = ("engine", "precision", "beam_size", "max_output_tokens", "max_source_tokens")


class _Reply(NamedTuple):
    status: int
    content_type: str
    body: str


class _Running(NamedTuple):
    document: Document
    echo: dict[str, Any]  # The part of the answer that repeats the request.
    started_s: float


class TranslationHandler:
    def initialize(self, context: Context) -> None:
        folder = Path(context.system_properties["model_dir"])
        gpu_id = context.system_properties["gpu_id"]
        if (folder / RECORD_FILE).exists():
            self._translator = Translator(folder, gpu_id)
            self._name = self._translator.record.model
        else:  # An archive, which holds the checkpoint as it was saved.
            given = context.model_yaml_config.get("handler") or {}
            settings = {name: given[name] for name in _SETTINGS if name in given}
            options = Options(**settings, gpu=gpu_id is not None)
            self._translator = open_translator(str(folder), options, logger.info, gpu_id or 0)
            self._name = context.model_name
        self._planner = self._translator.planner()
        self._running: dict[str, _Running] = {}
        self._skipped_a_batch = False

    def handle(self, data: list[dict[str, Any]], context: Context) -> list[Any]:
        ids = [str(context.get_request_id(index)) for index in range(len(data))]
        # Keep only the running requests that are in this batch with an empty row. A request that is
        # absent has lost its client, and one that has a body again is being retried from the start.
        for id in self._running.keys() - {id for id, row in zip(ids, data) if not row}:
            self._end(id)
        replies = {}
        for index, (id, row) in enumerate(zip(ids, data)):
            if id not in self._running:
                reply = self._begin(id, row, context.get_request_header(index, "url_path"))
                if reply is not None:
                    replies[id] = reply
        # Send ready replies, such as errors, without first translating a batch. But never skip two
        # batches in a row, or a stream of such requests would stop all translation.
        self._skipped_a_batch = bool(replies) and not self._skipped_a_batch
        if not self._skipped_a_batch:
            try:
                self._translator.run(self._planner.next_batch())
            except Exception:
                for id in list(self._running):  # The server fails or retries them all.
                    self._end(id)
                raise
        for id in [id for id, running in self._running.items() if running.document.job.is_done]:
            replies[id] = _answer(self._end(id))
        return [_send(replies.get(id), index, context) for index, id in enumerate(ids)]

    def _begin(self, id: str, row: dict[str, Any], route: str | None) -> _Reply | None:
        if route == "languages":
            return _json(self._languages())
        if route == "about":
            return _Reply(200, "text/html; charset=utf-8", about.render(self._facts()))
        started_s = time.monotonic()
        try:
            asked = read_translate(row) if route == "translate" else read_prediction(row)
            source, target = self._translator.pair(asked.src_lang, asked.tgt_lang)
        except (BadRequest, UnknownLanguage) as error:
            status = error.status if isinstance(error, BadRequest) else 400
            return _Reply(status, "text/plain; charset=utf-8", str(error))
        document = self._translator.document(asked.sources, source, target, asked.sen_split)
        echo = {
            "source": asked.sources,
            "src_lang": asked.src_lang or source.code,
            "tgt_lang": asked.tgt_lang or target.code,
        }
        self._running[id] = _Running(document, echo, started_s)
        self._planner.add(document.job)
        return None

    def _end(self, id: str) -> _Running:
        running = self._running.pop(id)
        self._planner.remove(running.document.job)
        return running

    def _languages(self) -> dict[str, Any]:
        def listed(language: Language) -> dict[str, Any]:
            return {"code": language.code, "name": language.name, "rtl": language.rtl}

        translator = self._translator
        source, target = translator.pair("", "")
        return {
            "model": self._name,
            "engine": translator.record.engine,
            "precision": translator.engine.precision,
            "sources": list(map(listed, translator.pairs.sources)),
            "targets": list(map(listed, translator.pairs.targets)),
            "default_source": source.code,
            "default_target": target.code,
        }

    def _facts(self) -> dict[str, str]:
        translator = self._translator
        engine = translator.record.engine
        return {
            "model_id": self._name,
            "Family": translator.profile.family,
            "Engine": f"{engine} {importlib.metadata.version(engine)}",
            "Precision": translator.engine.precision,
            "Beam size": str(translator.record.beam_size),
            "Flambeau": __version__,
        }


def _answer(running: _Running) -> _Reply:
    translations = running.document.translations()
    answer = {
        **running.echo,
        "translation": [translation.text for translation in translations],
        "time_taken": round(time.monotonic() - running.started_s, 3),
        "time_units": "s",
    }
    for flaw in Flaw:
        if items := [index for index, item in enumerate(translations) if flaw in item.flaws]:
            answer[flaw.value] = items
    return _json(answer)


def _json(value: dict[str, Any]) -> _Reply:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return _Reply(200, "application/json", text + "\n")


def _send(reply: _Reply | None, index: int, context: Context) -> object:
    if reply is None:
        return PENDING
    context.set_response_status(reply.status, "", index)
    context.set_response_content_type(index, reply.content_type)
    return reply.body
