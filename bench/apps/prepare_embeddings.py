"""Write MiniLM's files, its inputs and the vectors that plain PyTorch gives to them.

Usage: prepare_embeddings.py MODEL FOLDER
"""

import json
import random
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.optimizer import optimize_model
from transformers import AutoModel, AutoTokenizer

SENTENCES = Path(__file__).resolve().parents[1] / "translation_sentences.txt"
# The same weights as a float32 ONNX graph, for Infinity's ONNX engine.
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = [
    "1_Pooling/config.json",
    "config.json",
    "model.safetensors",
    "modules.json",
    "sentence_bert_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
]
# How many sentences each text has. The longest text is within the model's limit of 256 tokens.
SENTENCE_COUNTS = [1] * 8 + [2, 3, 5, 7, 10, 14] * 8 + [19] * 8
WARM_UP_SENTENCES = 40


def download(name, folder):
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    for file in FILES:
        shutil.copyfile(hf_hub_download(name, file), folder / file)


def write_fused_graph(folder):
    """Fuse attention and layer normalisation, as Infinity's own optimiser would."""
    fused = folder / "model/model.onnx"
    published = hf_hub_download(ONNX_MODEL, "onnx/model.onnx")
    optimize_model(shutil.copyfile(published, str(fused)), opt_level=0).save_model_to_file(
        str(fused)
    )


def compose(sentences):
    chance = random.Random(0)
    counts = chance.sample(SENTENCE_COUNTS, len(SENTENCE_COUNTS))
    return [" ".join(chance.sample(sentences, count)) for count in counts]


@torch.inference_mode()
def main(name, folder):
    download(name, folder / "model")
    write_fused_graph(folder)
    sentences = SENTENCES.read_text("utf-8").splitlines()
    # A server may tune itself on the warm-up, which therefore shares no sentence with the rest.
    (folder / "warm_up.json").write_text(json.dumps(compose(sentences[:WARM_UP_SENTENCES])))
    tokenizer = AutoTokenizer.from_pretrained(folder / "model")
    model = AutoModel.from_pretrained(folder / "model").eval()
    torch.set_num_threads(1)
    answers, tokens = {}, []
    for number, text in enumerate(compose(sentences[WARM_UP_SENTENCES:])):
        (folder / f"{number}.text").write_text(text, "utf-8")
        tokens.append(tokenizer(text)["input_ids"])
        mean = model(torch.tensor(tokens[-1:])).last_hidden_state[0].mean(dim=0)
        answers[f"{number}.text"] = torch.nn.functional.normalize(mean, dim=0).tolist()
    (folder / "tokens.json").write_text(json.dumps(tokens))
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
