"""A translation handler with many languages and known answers: "CODE: LINE" for each line of text.

Some lines are commands: "refuse MESSAGE", "crash", "raise", and "hold PATH", which creates the
file PATH.waiting and waits for the file PATH. The words "cut", "lose" and "shorten" at the start of
a line report a flaw in the answer.
"""

import json
import os
import re
from pathlib import Path

from flambeau.batch.pending import PENDING
from flambeau.translation import about
from flambeau.translation.languages import Languages
from flambeau.translation.parameters import BadRequest, read_translate

MODEL = "stand-in/<i>model</i>"
CODES = """
    afr_Latn amh_Ethi arb_Arab ary_Arab arz_Arab ben_Beng bul_Cyrl cat_Latn ces_Latn cym_Latn
    dan_Latn deu_Latn ell_Grek eng_Latn est_Latn fin_Latn fra_Latn heb_Hebr hin_Deva hun_Latn
    ita_Latn jpn_Jpan kan_Knda kor_Hang nld_Latn nob_Latn pes_Arab pol_Latn por_Latn ron_Latn
    rus_Cyrl spa_Latn swe_Latn tha_Thai tur_Latn ukr_Cyrl urd_Arab vie_Latn zho_Hans zho_Hant
""".split()  # noqa: SIM905
TARGET_ONLY = "cym_Latn"
_FLAWS = {"cut": "truncated", "lose": "lost", "shorten": "too_short"}


def install(site):
    """Return an archive, and the environment in which this module replaces its handler."""
    folder = site.folder / "stand-in"
    folder.mkdir()
    (folder / "stand_in.py").write_text(Path(__file__).read_text())
    # The server opens its translation routes only for a handler of this name.
    handler = "flambeau.translation.handler"
    (folder / "sitecustomize.py").write_text(
        f"import sys, stand_in\nsys.modules[{handler!r}] = stand_in\n"
    )
    model = {"modelName": "stand-in", "modelVersion": "1.0", "handler": handler}
    manifest = json.dumps({"runtime": "python", "model": model})
    archive = site.add_model("stand-in", "", files={"MAR-INF/MANIFEST.json": manifest})
    return archive, {"PYTHONPATH": str(folder)}


def handle(data, context):
    return [_answer(row, context, index) for index, row in enumerate(data or [])]


_held = {}


def _answer(row, context, index):
    wish = context.get_request_header(index, "url_path")
    if wish == "languages":
        return _languages()
    if wish == "about":
        context.set_response_content_type(index, "text/html; charset=utf-8")
        return about.render({"model_id": MODEL})

    request_id = context.get_request_id(index)
    try:
        asked = _held.pop(request_id, None) or read_translate(row)
        answer = _translate(asked)
    except BadRequest as error:
        context.set_response_status(error.status, idx=index)
        context.set_response_content_type(index, "text/plain; charset=utf-8")
        return str(error)
    if answer is PENDING:
        _held[request_id] = asked
    return answer


def _translate(asked):
    (text,) = asked.sources
    flaws = {}
    for line in text.splitlines():
        command, _, rest = line.partition(" ")
        if command == "crash":
            os._exit(1)
        if command == "raise":
            raise RuntimeError("the stand-in was told to fail")
        if command == "refuse":
            raise BadRequest(rest)
        if command == "hold" and not Path(rest).exists():
            Path(f"{rest}.waiting").touch()
            return PENDING
        if command in _FLAWS:
            flaws[_FLAWS[command]] = [0]
    ending = "" if asked.sen_split else " (unsplit)"
    translation = re.sub(r"\S.*", lambda line: f"{asked.tgt_lang}: {line[0]}{ending}", text)
    return {"translation": [translation], "time_taken": 0.25, **flaws}


def _languages():
    targets = [{"code": it.code, "name": it.name, "rtl": it.rtl} for it in Languages(CODES)]
    return {
        "model": MODEL,
        "engine": "none",
        "precision": "exact",
        "sources": [language for language in targets if language["code"] != TARGET_ONLY],
        "targets": targets,
        "default_source": "eng_Latn",
        "default_target": "kan_Knda",
    }
