"""Link the files that a model's task needs into a folder. `src/model/hub.c` runs this.

The folder joins the worker's `sys.path`, so it gets data files only, never a repository's code.
"""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path

from flambeau.hub.recipe import Find, Task, Unservable, find_in, read_recipe
from flambeau.hub.repository import Repository, UnknownModel, parse_url
from flambeau.model_files import read_json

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
    source, folder, bytes_max = sys.argv[1:]
    try:
        _gather(source, Path(folder), int(bytes_max))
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


def _gather(source: str, folder: Path, bytes_max: int) -> None:
    if source.startswith("hf://"):
        name, revision = parse_url(source)
        _require("torch", "transformers", "huggingface_hub")
        repository = Repository(name, revision, bytes_max, lambda text: _say("progress", text))
        link = _linking(repository.find, folder)
    else:
        link = _linking(find_in(Path(source)), folder)
        link("model-config.yaml")

    # The weights come last, so that no refusal waits for them.
    task = read_recipe(link).task
    _require("torch", "transformers")
    if task is Task.IMAGE_CLASSIFICATION:
        _require("PIL")
        _link_some(link, _IMAGE_FILES, "image processor")
    else:
        _link_some(link, _VOCABULARIES, "tokenizer")
        for file in _TOKENIZER_FILES:
            link(file)
    _link_weights(link)
    _say("progress", f"its task is {task.value}")


def _require(*modules: str) -> None:
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise Unservable(
            f'It needs {", ".join(missing)}. Install the extra: pip install "flambeau[huggingface]"'
        )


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
