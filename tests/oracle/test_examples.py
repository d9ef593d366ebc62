"""The real example archives run unchanged on TorchServe, and Flambeau agrees with it."""

import pytest

from e2e.test_examples import CAT, REVIEWS, STORE, classify_at_once, real_archives


def ask(site):
    models = ",".join(archive.name for archive in real_archives())
    server = site.torchserve("--models", models, properties={"model_store": STORE})
    answers = {
        "cat": server.predict("resnet18", CAT.read_bytes()).ok(),
        "reviews": classify_at_once(server, list(REVIEWS)),
    }
    server.stop()
    return answers


@pytest.fixture(scope="module")
def theirs(original_site):
    return ask(original_site)


def test_torchserve_runs_the_archives(theirs):
    assert next(iter(theirs["cat"])) in ("tabby", "tiger cat", "Egyptian cat")
    assert [answer["label"] for answer in theirs["reviews"]] == list(REVIEWS.values())


def test_flambeau_agrees(theirs, site):
    ours = ask(site)
    assert list(ours["cat"]) == list(theirs["cat"])
    assert ours["cat"] == pytest.approx(theirs["cat"], abs=1e-5)
    assert ours["reviews"] == [pytest.approx(answer, abs=1e-5) for answer in theirs["reviews"]]
