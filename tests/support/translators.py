"""Tiny checkpoints of each translation family, with random weights and real tokenizers."""

import io
import json
import tempfile
from pathlib import Path

import sentencepiece
import torch
import transformers

from flambeau.hub import gather
from flambeau.translation.translator import Translator
from support.sentences import sentences

NLLB_CODES = ["eng_Latn", "deu_Latn", "fra_Latn", "kan_Knda"]
SHAPE = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
    "max_position_embeddings": 128,
    "init_std": 0.3,  # With the usual small weights, the output would ignore the input.
}


def train(path: Path, kind: str) -> list[tuple[str, float]]:
    """Write a SentencePiece model, and return its ordinary pieces with their scores."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*sentences(200), "< / s > _ X L"]),
        model_writer=model,
        model_type=kind,
        vocab_size=120,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [(pieces.id_to_piece(i), pieces.get_score(i)) for i in range(3, len(pieces))]


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: id for id, name in enumerate(names)}


def _nllb(folder: Path, legacy: bool):
    names = [name for name, _ in train(folder / "sentencepiece.bpe.model", "bpe")]
    (folder / "sentencepiece.bpe.model").unlink()
    names += ["</", "s>"]  # So that merges can reach a control token.
    vocab = _numbered(["<s>", "<pad>", "</s>", "<unk>", *names])
    halves = [(name[:i], name[i:]) for name in vocab for i in range(1, len(name))]
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    return transformers.NllbTokenizer(
        vocab=vocab, merges=merges, extra_special_tokens=NLLB_CODES, legacy_behaviour=legacy
    )


def _m2m100(folder: Path):
    names = [name for name, _ in train(folder / "sentencepiece.bpe.model", "bpe")]
    vocab = _numbered(["<s>", "<pad>", "</s>", "<unk>", *sorted(names)])
    (folder / "vocab.json").write_text(json.dumps(vocab))
    files = (str(folder / "vocab.json"), str(folder / "sentencepiece.bpe.model"))
    return transformers.M2M100Tokenizer(*files)


def _mbart50(folder: Path):
    pieces = train(folder / "pieces", "unigram")
    return transformers.MBart50Tokenizer(vocab=[("<unk>", 0), ("<s>", 0), ("</s>", 0), *pieces])


def _marian(folder: Path, source: str, target: str, tags: list[str]):
    names = {name for name, _ in train(folder / "source.spm", "unigram")}
    names |= {name for name, _ in train(folder / "target.spm", "bpe")}
    vocab = _numbered(["</s>", "<unk>", *tags, *sorted(names), "<pad>"])
    (folder / "vocab.json").write_text(json.dumps(vocab))
    files = [str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")]
    return transformers.MarianTokenizer(*files, source_lang=source, target_lang=target)


def build(kind: str, folder: Path, seed: int = 0, zero_start: bool = True) -> Path:
    """`kind` is nllb, nllb-legacy, m2m100, mbart50, marian or marian-multi."""
    folder.mkdir(exist_ok=True)
    torch.manual_seed(seed)
    if kind.startswith("marian"):
        several = ("mul", "ROMANCE", [">>fra<<", ">>spa<<", ">>ita<<"])
        tokenizer = _marian(folder, *(several if kind == "marian-multi" else ("en", "de", [])))
        pad = tokenizer.pad_token_id
        config = transformers.MarianConfig(
            vocab_size=pad + 1,
            pad_token_id=pad,
            decoder_start_token_id=pad,
            scale_embedding=True,
            activation_function="swish",
            **SHAPE,
        )
        model = transformers.MarianMTModel(config)
        model.get_input_embeddings().weight.data[pad] = 0 if zero_start else 0.5
    elif kind == "mbart50":
        tokenizer = _mbart50(folder)
        config = transformers.MBartConfig(
            vocab_size=len(tokenizer), decoder_start_token_id=2, scale_embedding=True, **SHAPE
        )
        model = transformers.MBartForConditionalGeneration(config)
    else:
        tokenizer = _m2m100(folder) if kind == "m2m100" else _nllb(folder, kind == "nllb-legacy")
        size = tokenizer.vocab_size + 108 if kind == "m2m100" else len(tokenizer) + 2
        model = transformers.M2M100ForConditionalGeneration(
            transformers.M2M100Config(vocab_size=size, **SHAPE)
        )
    model.generation_config.bad_words_ids = [[tokenizer.pad_token_id]]
    sharpen(model)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def sharpen(model) -> None:
    """Make attention to the source outweigh the rest, or the model would repeat one token."""
    for name, weight in model.named_parameters():
        if name.endswith(("encoder_attn.q_proj.weight", "encoder_attn.out_proj.weight")):
            weight.data *= 4
        elif name.endswith(("self_attn.out_proj.weight", "fc2.weight")):
            weight.data *= 0.3


def load(folder: Path, scratch: Path, **options) -> Translator:
    """Gathers in this process, which has transformers imported already."""
    links = Path(tempfile.mkdtemp(prefix="links-", dir=scratch))
    gather._gather(str(folder), links, 1 << 30, options)
    return Translator(links, None)
