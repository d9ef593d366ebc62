"""A translation handler with many languages and known answers: "CODE: TEXT", for the target.

Some texts are orders: "refuse ...", "crash", "cut ..." and "hold PATH", which waits for that file.
"""

import json
import os
from pathlib import Path

from flambeau.batch.pending import PENDING
from flambeau.translation import about
from flambeau.translation.languages import Languages

MODEL = "stand-in/<i>model</i>"
CODES = """
    afr_Latn amh_Ethi arb_Arab ary_Arab arz_Arab ben_Beng bul_Cyrl cat_Latn ces_Latn cym_Latn
    dan_Latn deu_Latn ell_Grek eng_Latn est_Latn fin_Latn fra_Latn heb_Hebr hin_Deva hun_Latn
    ita_Latn jpn_Jpan kan_Knda kor_Hang nld_Latn nob_Latn pes_Arab pol_Latn por_Latn ron_Latn
    rus_Cyrl spa_Latn swe_Latn tha_Thai tur_Latn ukr_Cyrl urd_Arab vie_Latn zho_Hans zho_Hant
""".split()  # noqa: SIM905
TARGET_ONLY = "cym_Latn"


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
    fields = _held.pop(request_id, None) or json.loads(row["body"])
    (text,) = fields["source"]
    order, _, rest = text.partition(" ")
    if order == "crash":
        os._exit(1)
    if order == "hold" and not Path(rest).exists():
        _held[request_id] = fields
        return PENDING
    if order == "refuse":
        context.set_response_status(400, idx=index)
        context.set_response_content_type(index, "text/plain; charset=utf-8")
        return rest
    translation = f"{fields['tgt_lang']}: {text}" + ("" if fields["sen_split"] else " (unsplit)")
    answer = {"translation": [translation], "time_taken": 0.25}
    return {**answer, "truncated": [0]} if order == "cut" else answer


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
