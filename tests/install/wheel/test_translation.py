"""The `translation` extra alone reads checkpoints that have only a SentencePiece file."""

import json
import shutil

import pytest

from install.environments import NO_PATH, Environment, built_wheel
from support import ROOT, piece_checkpoints
from support.piece_checkpoints import MBART_IDS, NLLB_IDS, reference

TEXT = "The teacher read the report."  # The tiny tokenizers know all its letters.
TOKENS = 8


@pytest.fixture
def environment(site):
    return Environment.create(site.folder / "venv")  # Gigabytes, which must not outlast the test.


def variables(site):
    return NO_PATH | {"XDG_CACHE_HOME": str(site.folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}


def batch(program, site, model, engine):
    (site.folder / "in").write_text(TEXT)
    flags = f"-sl en -tl de -i in -o out --precision float32 --max-output-tokens {TOKENS}".split()
    done = site.run(program, "-mi", model, "--engine", engine, *flags, env=variables(site))
    assert done.returncode == 0, done.stdout
    return (site.folder / "out").read_text().removesuffix("\n")


def check_translates(environment, site, engines):
    nllb = piece_checkpoints.nllb(site.folder / "nllb", 256_000)
    mbart = piece_checkpoints.mbart50(site.folder / "mbart")
    for model, source, target in (
        (nllb, NLLB_IDS["eng_Latn"], NLLB_IDS["deu_Latn"]),
        (mbart, MBART_IDS["en_XX"], MBART_IDS["de_DE"]),
    ):
        expected = reference(model, TEXT, source, target, TOKENS)
        for engine in engines:
            assert batch(environment.program("nllb-batch"), site, model, engine) == expected

    t5 = piece_checkpoints.t5_small(site.folder / "t5")
    port = str(site.ports.inference)
    program = environment.program("flambeau")
    server = site.start(program, "serve", "--port", port, t5, env=variables(site))
    body = json.dumps({"source": "We have a problem.", "tgt_lang": "de"}).encode()
    answer = server.inference.post("/translate", body, {"Content-Type": "application/json"}).ok()
    assert answer["translation"] == ["Wir haben ein Problem."]
    assert server.inference.get("/languages").ok()["engine"] == "ctranslate2"


def test_the_extra_is_all_that_they_need(environment, site):
    environment.uv_install(f"{built_wheel()}[translation]")
    check_translates(environment, site, ["ctranslate2"])


@pytest.mark.slow
def test_the_oldest_versions_that_the_extra_allows_are_enough(environment, site):
    environment.uv_install_floors("translation")
    check_translates(environment, site, ["ctranslate2", "transformers"])

    # The oldest transformers must also read what the newest has saved.
    saved = ROOT / "tests/released/0.1.0/checkpoint"
    expected = batch("nllb-batch", site, saved, "transformers")
    shutil.rmtree(site.folder / "cache")
    assert batch(environment.program("nllb-batch"), site, saved, "transformers") == expected
