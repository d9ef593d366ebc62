"""DistilGPT2 streams, through examples/generate, what transformers generates directly."""

import json
from contextlib import ExitStack

import pytest
import yaml

from support import ROOT
from support.streams import Stream
from support.tools import download_failed

EXAMPLE = ROOT / "examples/generate"
CONFIG = yaml.safe_load((EXAMPLE / "model-config.yaml").read_text())
JSON = {"Content-Type": "application/json"}
# Appended to the example, so that the test sees which requests shared a forward pass.
SPY = """
advance = GenerateHandler.advance

def spy(self, generations):
    print("Advancing", len(generations))
    advance(self, generations)

GenerateHandler.advance = spy
"""


@pytest.fixture(scope="module")
def direct():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = CONFIG["handler"]["model"]
    try:
        return AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
    except OSError as error:
        download_failed(f"cannot download {name}: {error}")


def generate(direct, prompts, count, **options):
    tokenizer, model = direct
    inputs = tokenizer(prompts, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False, **options)
    return tokenizer.batch_decode(
        tokens[:, inputs["input_ids"].shape[1] :],
        skip_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )


def test_clients_join_and_leave_a_running_batch(site, direct):
    handler = (EXAMPLE / "handler.py").read_text() + SPY
    site.add_model("generate", handler, config={**CONFIG, "batchSize": 3})
    server = site.torchserve("--models", "generate.mar", env={"OMP_NUM_THREADS": "1"})

    with ExitStack() as streams:

        def join(prompt, count):
            body = json.dumps({"prompt": prompt, "max_new_tokens": count}).encode()
            stream = streams.enter_context(Stream(server, "generate", body, JSON))
            return stream, next(stream)

        leavers = [join(prompt, 1000)[0] for prompt in ("Once upon a time", "One, two, three,")]
        requests = {"The history of the city begins with": 24}
        stayers = [join(*request) for request in requests.items()]
        later = {"Hello": 12, "日本語の日本語の日本語の": 9}
        for leaver, request in zip(leavers, later.items(), strict=True):
            leaver.close()
            stayers.append(join(*request))
        assert server.predict("generate", b'{"prompt": 5}', JSON).status == 400

        for (stream, first), (prompt, count) in zip(
            stayers, (requests | later).items(), strict=True
        ):
            chunks = [first, *stream]
            assert [b"".join(chunks).decode()] == generate(direct, [prompt], count)
            assert len(chunks) > 2
    assert "Advancing 3" in server.output()


def test_the_batch_streamer_gives_each_row_its_text(direct):
    from ts.handler_utils.hf_batch_streamer import TextIteratorStreamerBatch

    streamer = TextIteratorStreamerBatch(direct[0], 2, skip_prompt=True, timeout=1)
    expected = generate(direct, ["The cat sat", "My name is"], 6, streamer=streamer)
    rows = zip(*streamer, strict=True)
    assert ["".join(step["text"] for step in row) for row in rows] == expected
