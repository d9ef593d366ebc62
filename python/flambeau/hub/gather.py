"""Link the files that a model's task needs into a folder. `src/model/hub.c` runs this.

The folder joins the worker's `sys.path`, so it gets data files only, never a repository's code.
"""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

from flambeau import extras
from flambeau.files.model_files import read_json
from flambeau.hub.recipe import Find, Task, Unservable, find_in, read_recipe
from flambeau.hub.repository import Repository, UnknownModel, parse_url
from flambeau.translation import families
from flambeau.translation.options import Options
from flambeau.translation.prepare import prepare

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_IMAGE_FILES = ("preprocessor_config.json", "processor_config.json")
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "tokenizer.model",
)
_TOKENIZER_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "bpe.codes",
    "entity_vocab.json",
)


def main() -> None:
    source, folder, bytes_max, *given = sys.argv[1:]
    try:
        options = Options(**json.loads(given[0])) if given else Options()
        _gather(source, Path(folder), int(bytes_max), options)
    except UnknownModel as error:
        _say("unknown", str(error))
    except Unservable as error:
        _say("invalid", f"This model cannot be served. {error}")
    except Exception as error:
        _say("failed", f"Failed to get the model's files: {type(error).__name__}: {error}")
    else:
        return
    sys.exit(1)


def _say(word: str, text: str) -> None:
    sys.stdout.buffer.write(" ".join([word, *text.split()]).encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


def _gather(source: str, folder: Path, bytes_max: int, options: Options) -> None:
    if source.startswith("hf://"):
        name, revision = parse_url(source)
        _require("torch", "transformers", "huggingface_hub", extra=None)
        repository = Repository(name, revision, bytes_max, lambda text: _say("progress", text))
        link = _linking(repository.find, folder)
    else:
        name = Path(source).resolve().name
        link = _linking(find_in(Path(source)), folder)
        link("model-config.yaml")

    # The weights come last, so that no refusal waits for them.
    task = read_recipe(link).task
    if task is Task.TRANSLATION:
        _gather_translator(name, link, folder, options)
        return
    _require("torch", "transformers")
    if task is Task.IMAGE_CLASSIFICATION:
        _require("PIL")
        _link_some(link, _IMAGE_FILES, "image processor")
    else:
        _link_some(link, _VOCABULARIES, "tokenizer")
        for file in _TOKENIZER_FILES:
            link(file)
    _link_weights(link)
    if not source.startswith("hf://"):
        _copy_links(folder)
    _say("progress", f"its task is {task.value}")


def _gather_translator(name: str, link: Find, folder: Path, options: Options) -> None:
    _require(*extras.TRANSLATION, extra="translation")
    family = families.detect_family(link)
    for file in families.SETTINGS_FILES:
        link(file)
    for group in families.VOCABULARY_FILES[family]:
        _link_some(link, group, "tokenizer")
    if family is families.Family.MARIAN:
        link("target_vocab.json")
    _link_weights(link)
    prepare(name, folder, family, options, lambda text: _say("progress", text))
    _say("kind", "translation")


def _require(*modules: str, extra: str | None = "huggingface") -> None:
    """`extra` is None while the model's task is not known."""
    if shortage := extras.shortage(modules, extra or "huggingface"):
        other = "" if extra else ', or "flambeau[translation]" for a translation model'
        raise Unservable(shortage + other)


def _linking(find: Find, folder: Path) -> Find:
    """Like `find`, but each file that it finds also gets a link in `folder`."""

    def link(name: str) -> Path | None:
        path = folder / name
        if not path.is_symlink():
            target = find(name)
            if target is None:
                return None
            path.parent.mkdir(exist_ok=True)
            path.symlink_to(target.resolve())
        return path

    return link


def _copy_links(folder: Path) -> None:
    """Workers map the weights, so those must not change. The other files have to match them."""
    copies = {
        link: link.with_name(f"{link.name}.copy") for link in folder.rglob("*") if link.is_symlink()
    }
    try:
        for link, copy in copies.items():
            shutil.copyfile(link, copy)
    except OSError as error:
        for copy in copies.values():
            copy.unlink(missing_ok=True)
        _say("progress", f"each worker will keep its own copy of the weights: {error}")
        return
    for link, copy in copies.items():
        copy.replace(link)


def _link_some(link: Find, names: tuple[str, ...], what: str) -> None:
    found = [link(name) for name in names]
    if not any(found):
        raise Unservable(f"It has no {what}: expected a file such as {names[0]}.")


def _link_weights(link: Find) -> None:
    for name in _WEIGHTS:
        if link(name):
            return
        index = link(f"{name}.index.json")
        if index is None:
            continue
        for shard in sorted(set(read_json(index)["weight_map"].values())):
            if "/" in shard or Path(shard).suffix != Path(name).suffix or not link(shard):
                raise Unservable(f"{index.name} lists {shard}, which is not among its weights.")
        return
    raise Unservable(f"It has no weights: expected {' or '.join(_WEIGHTS)}.")
