"""Build the example archives: python examples/prepare.py STORE [NAME...]"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from model_archiver import ModelArchiver, ModelArchiverConfig

HERE = Path(__file__).resolve().parent
RESNET18 = "timm/resnet18.a1_in1k"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
HUB_TIMEOUT_S = 10


class Example(NamedTuple):
    # Given the downloads and a scratch folder, returns the archiver's options.
    options: Callable[[list[str], Path], dict[str, Any]]
    repository: str = ""
    downloads: tuple[str, ...] = ()


def echo_options(downloads: list[str], scratch: Path) -> dict[str, Any]:
    return {"handler": str(HERE / "echo/handler.py")}


def resnet18_options(downloads: list[str], scratch: Path) -> dict[str, Any]:
    import torch
    from safetensors.torch import load_file
    from torchvision.models import ResNet18_Weights

    weights, labels = scratch / "resnet18.pth", scratch / "index_to_name.json"
    torch.save(load_file(downloads[0]), weights)  # timm and torchvision name the layers alike.
    names = ResNet18_Weights.IMAGENET1K_V1.meta["categories"]
    labels.write_text(json.dumps(dict(enumerate(names))))
    return {
        "handler": "image_classifier",
        "model_file": str(HERE / "resnet18/model.py"),
        "serialized_file": str(weights),
        "extra_files": str(labels),
    }


def sentiment_options(downloads: list[str], scratch: Path) -> dict[str, Any]:
    return {
        "handler": str(HERE / "sentiment/handler.py"),
        "config_file": str(HERE / "sentiment/model-config.yaml"),
        "serialized_file": downloads[0],
        "extra_files": ",".join(downloads[1:]),
    }


EXAMPLES = {
    "echo": Example(echo_options),
    "resnet18": Example(resnet18_options, RESNET18, ("model.safetensors",)),
    "sentiment": Example(
        sentiment_options,
        SENTIMENT,
        ("model.safetensors", "config.json", "tokenizer_config.json", "vocab.txt"),
    ),
}


def download(example: Example) -> list[str]:
    """The example's files, from the local cache if they are there."""
    if not example.downloads:
        return []
    import huggingface_hub as hub

    repository = example.repository
    cached = [hub.try_to_load_from_cache(repository, name) for name in example.downloads]
    if all(isinstance(path, str) for path in cached):
        return [str(path) for path in cached]
    # A download retries for minutes, so first see whether anything answers.
    hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json"), timeout=HUB_TIMEOUT_S)
    print(f"Downloading {repository}", flush=True)
    return [hub.hf_hub_download(repository, name) for name in example.downloads]


def is_up_to_date(archive: Path) -> bool:
    sources = [Path(__file__), *(p for p in (HERE / archive.stem).iterdir() if p.is_file())]
    return archive.exists() and archive.stat().st_mtime >= max(p.stat().st_mtime for p in sources)


def build(archive: Path, downloads: list[str]) -> None:
    print(f"Building {archive}", flush=True)
    with tempfile.TemporaryDirectory(dir=archive.parent, prefix=".preparing-") as scratch:
        config = ModelArchiverConfig(
            model_name=archive.stem,
            version="1.0",
            export_path=scratch,
            archive_format="zip-store",  # Weights barely compress, and unpack sooner this way.
            **EXAMPLES[archive.stem].options(downloads, Path(scratch)),
        )
        ModelArchiver.generate_model_archive(config)
        Path(scratch, archive.name).replace(archive)


def prepare(store: Path, names: Iterable[str] = EXAMPLES) -> list[Path]:
    """Bring the archives up to date and return them, less any whose weights are out of reach."""
    store.mkdir(parents=True, exist_ok=True)
    archives, unreachable = [], {}
    for name in names:
        archive = store / f"{name}.mar"
        if not is_up_to_date(archive):
            try:
                downloads = download(EXAMPLES[name])
            except Exception as error:  # The hub's client raises its HTTP library's errors too.
                unreachable[name] = type(error).__name__
                continue
            build(archive, downloads)
        archives.append(archive)
    if unreachable:
        causes = ", ".join(sorted(set(unreachable.values())))
        skipped = " and ".join(unreachable)
        print(f"Skipping {skipped}: cannot download from Hugging Face ({causes})", file=sys.stderr)
    return archives


def main() -> None:
    parser = argparse.ArgumentParser(description="Build the example archives that are out of date.")
    parser.add_argument("store", type=Path, help="the folder to put them in")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(EXAMPLES)} (default: all)")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in EXAMPLES:
            parser.error(f"there is no example named {name}; choose from {', '.join(EXAMPLES)}")
    prepare(arguments.store, arguments.names or EXAMPLES)


if __name__ == "__main__":
    main()
