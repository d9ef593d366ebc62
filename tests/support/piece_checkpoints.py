"""Checkpoints that have a SentencePiece file and no tokenizer.json, laid out as published ones are.

No tokenizer of transformers writes or reads these files here, since it numbers the languages
wrongly. The expected ids follow from SentencePiece and from each language's place in fairseq.
"""

import json
import shutil
from pathlib import Path

import sentencepiece
import torch
import transformers
from huggingface_hub import hf_hub_download
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers.models.mbart50 import tokenization_mbart50
from transformers.models.nllb import tokenization_nllb

from support import translators

PIECES = "sentencepiece.bpe.model"
NLLB_CODES = tuple(tokenization_nllb.FAIRSEQ_LANGUAGE_CODES)
MBART_CODES = tuple(tokenization_mbart50.FAIRSEQ_LANGUAGE_CODES)
#: The ids in NLLB-200, whose SentencePiece file has 256,000 pieces.
NLLB_IDS = {"ace_Arab": 256001, "deu_Latn": 256042, "eng_Latn": 256047, "zho_Hans": 256200}
#: The ids in mBART-50, whose SentencePiece file has 250,000 pieces.
MBART_IDS = {"ar_AR": 250001, "de_DE": 250003, "en_XX": 250004, "sl_SI": 250052}
END = 2

_NAMED = {
    "bos_token": "<s>",
    "cls_token": "<s>",
    "eos_token": "</s>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "unk_token": "<unk>",
}
_MASK = {"content": "<mask>", "lstrip": True, "rstrip": False, "normalized": True}


def write_json(folder: Path, **files: dict) -> None:
    """Add these keys to each file, whose name is given without its `.json`."""
    for name, keys in files.items():
        path = folder / f"{name}.json"
        before = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(before | keys))


def nllb(folder: Path, pieces: int, vocab_size: int | None = None) -> Path:
    """A small trained SentencePiece model is filled up to `pieces` with words that no text has."""
    folder.mkdir()
    translators.train(folder / PIECES, "bpe")
    model = ModelProto.FromString((folder / PIECES).read_bytes())
    for id in range(len(model.pieces), pieces):
        model.pieces.add(piece=f"▁{id}", score=-id)
    (folder / PIECES).write_bytes(model.SerializeToString())
    config = transformers.M2M100Config(vocab_size=vocab_size or pieces + 206, **translators.SHAPE)
    _save(transformers.M2M100ForConditionalGeneration, config, folder)
    write_json(
        folder,
        config={"tokenizer_class": "NllbTokenizer", "max_length": 200},
        tokenizer_config={
            **_NAMED,
            "mask_token": {**_MASK, "__type": "AddedToken"},
            "additional_special_tokens": None,
            "tokenizer_class": "NllbTokenizer",
        },
        special_tokens_map={**_NAMED, "mask_token": _MASK, "additional_special_tokens": NLLB_CODES},
    )
    return folder


def mbart50(folder: Path) -> Path:
    """XLM-RoBERTa's SentencePiece file has as many pieces as mBART-50's, and the same type."""
    folder.mkdir()
    shutil.copyfile(hf_hub_download("FacebookAI/xlm-roberta-base", PIECES), folder / PIECES)
    config = transformers.MBartConfig(
        vocab_size=250054, decoder_start_token_id=END, scale_embedding=True, **translators.SHAPE
    )
    _save(transformers.MBartForConditionalGeneration, config, folder)
    write_json(
        folder,
        config={"tokenizer_class": "MBart50Tokenizer", "max_length": 200},
        tokenizer_config={
            **_NAMED,
            "mask_token": {**_MASK, "__type": "AddedToken"},
            "tokenizer_file": None,
            "language_codes": "ML50",
        },
        special_tokens_map={
            **_NAMED,
            "mask_token": "<mask>",
            "additional_special_tokens": MBART_CODES,
        },
    )
    return folder


def t5_small(folder: Path) -> Path:
    folder.mkdir()
    for name in ("config.json", "model.safetensors", "spiece.model"):
        (folder / name).symlink_to(hf_hub_download("google-t5/t5-small", name))
    return folder


def _save(model_class, config, folder: Path) -> None:
    torch.manual_seed(0)
    model = model_class(config)
    translators.sharpen(model)
    model.save_pretrained(folder)


def fairseq_ids(folder: Path, text: str) -> list[int]:
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / PIECES))
    return [id + 1 if id != pieces.unk_id() else 3 for id in pieces.encode(text)]


def reference(folder: Path, text: str, source_id: int, target_id: int, tokens: int) -> str:
    """The first `tokens` of what `generate` says when it is given these ids for the languages."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    output = model.generate(
        torch.tensor([[source_id, *fairseq_ids(folder, text), END]]),
        forced_bos_token_id=target_id,
        forced_eos_token_id=None,
        max_new_tokens=tokens + 1,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / PIECES))
    return pieces.decode([id - 1 for id in output[0].tolist() if 3 < id <= len(pieces)])
