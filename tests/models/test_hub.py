"""Each Hugging Face task against the transformers library's own output, on real models."""

import base64
import io
import json
import os
import re
import signal

import pytest
from PIL import Image

from support import ROOT, multipart, wait_until

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NER = "dslim/bert-base-NER"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "microsoft/resnet-50"

CAT = ROOT / "examples/resnet18/cat.jpg"
JSON = {"Content-Type": "application/json"}
TEXTS = [
    "Awful.",
    "Ada Lovelace wrote to Charles Babbage from a café in London, and it was a delight.",
    "The United Nations met in Geneva.",
]


@pytest.fixture(scope="module")
def server(module_site):
    """The first model is served from a folder, as `save_pretrained` leaves one."""
    from transformers import pipeline

    pipeline("text-classification", SENTIMENT).save_pretrained(module_site.folder / "saved")
    urls = [f"hf://{name}" for name in (NER, EMBEDDER, RESNET)]
    return module_site.serve("saved", *urls, "--disable-token-auth", env={"OMP_NUM_THREADS": "1"})


def ask(server, model, bodies, bad):
    """Answers to `bodies` alone, then from one batch that also holds `bad`, which must fail."""
    alone = [server.predict(model, body).ok() for body in bodies]
    (pid,) = server.wait_for_workers(model, 1)
    before = batches_sent(server, model)
    os.kill(pid, signal.SIGSTOP)
    try:
        # This one keeps the stopped worker busy, so that the others wait together.
        holder = server.begin_predict(model, bodies[0])
        wait_until(lambda: batches_sent(server, model) > before, "the worker to get a request")
        replies = []
        for body in [bodies[0], bad, *bodies[1:]]:
            replies.append(server.begin_predict(model, body))
            server.wait_for_queue(model, len(replies))
    finally:
        os.kill(pid, signal.SIGCONT)
    holder.result().ok()
    assert replies.pop(1).result().error()[0] == 400
    together = [reply.result().ok() for reply in replies]
    assert batches_sent(server, model) == before + 2
    return alone, together


def batches_sent(server, model):
    pattern = rf'(?m)^flambeau_batch_size_count{{.*"{model}".*}} (.+)'
    return sum(map(float, re.findall(pattern, server.metrics.get("/metrics").text)))


def assert_same(answers, expected):
    for answer, items in zip(answers, expected, strict=True):
        assert items
        assert answer == [
            {**item, "score": pytest.approx(float(item["score"]), abs=1e-4)} for item in items
        ]


def test_text_classification(server):
    from transformers import pipeline

    classify = pipeline("text-classification", SENTIMENT, top_k=None, truncation=True)
    texts = [*TEXTS, "far too long " * 300]
    expected = [classify([text])[0] for text in texts]
    for answers in ask(server, "saved", [text.encode() for text in texts], b"\xff"):
        assert_same(answers, expected)

    pair = {"text": TEXTS[0], "text_pair": TEXTS[1]}
    replies = [
        server.predict("saved", json.dumps({"inputs": TEXTS[1]}).encode(), JSON),
        server.predict("saved", *multipart(("data", TEXTS[1].encode()))),
        server.predict("saved", json.dumps(pair).encode(), JSON),
    ]
    assert_same([reply.ok() for reply in replies], [expected[1], expected[1], *classify([pair])])
    for body in (b'"\\ud800"', b'{"inputs": 3}', b'["a"]', b""):
        assert server.predict("saved", body, JSON).error()[0] == 400


def test_token_classification(server):
    from transformers import pipeline

    tag = pipeline("token-classification", NER, aggregation_strategy="simple")
    for answers in ask(server, "bert-base-NER", [text.encode() for text in TEXTS], b""):
        assert answers[0] == tag(TEXTS[0]) == []
        assert_same(answers[1:], [tag(text) for text in TEXTS[1:]])


def test_embeddings(server):
    from transformers import pipeline

    extract = pipeline("feature-extraction", EMBEDDER)
    texts = [*TEXTS, "far too long " * 99 + "to fit"]
    expected = []
    for text in texts:  # The model's files ask for 256 tokens, their mean, and a length of 1.
        limit = {"truncation": True, "max_length": 256}
        mean = extract(text, tokenize_kwargs=limit, return_tensors=True)[0].mean(dim=0)
        expected.append(pytest.approx((mean / mean.norm()).tolist(), abs=1e-5))
    for answers in ask(server, "all-MiniLM-L6-v2", [text.encode() for text in texts], b"\xff"):
        assert answers == expected


def test_image_classification(server):
    from transformers import pipeline

    def png(image):
        image.save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    cat = Image.open(CAT)
    bodies = [CAT.read_bytes(), png(cat.convert("L").resize((90, 200))), png(cat.convert("RGBA"))]
    classify = pipeline("image-classification", RESNET)
    expected = [classify(Image.open(io.BytesIO(body))) for body in bodies]
    assert "cat" in expected[0][0]["label"]
    for answers in ask(server, "resnet-50", bodies, bodies[0][:2000]):
        assert_same(answers, expected)

    def send(text):
        return server.predict("resnet-50", json.dumps({"inputs": text}).encode(), JSON)

    assert_same([send(base64.b64encode(bodies[0]).decode()).ok()], expected[:1])
    assert send(str(CAT)).error()[0] == 400  # The pipeline would have opened it.
    assert server.predict("resnet-50", png(Image.new("L", (1, 101)))).error()[0] == 400
