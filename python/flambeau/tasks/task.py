"""What each row of the table of tasks provides."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from flambeau import extras
from flambeau.acceleration.offer import Offer
from flambeau.files.checkpoint import Find, Report, Unservable

if TYPE_CHECKING:
    import torch

#: Ends each message that refuses a model.
ADVICE = "Write a handler.py for it, and serve that."


class Checkpoint(NamedTuple):
    """A model whose task is still to be found."""

    find: Find
    config: dict[str, Any]  # Its config.json.
    architecture: str  # The first class that config.json names.


class GatherRequest(NamedTuple):
    """A model that is being registered."""

    name: str
    link: Find  # Also links each file that it finds into `folder`.
    folder: Path  # The folder that the workers will load the model from.
    options: dict[str, Any]  # The server's settings for translation.
    report: Report


class LoadRequest(NamedTuple):
    """A gathered model that a worker is about to load."""

    folder: str
    device: torch.device
    limit_image_pixels: bool = True


class Runner(NamedTuple):
    """A loaded model."""

    read: Callable[[dict[str, Any]], Any]  # Gives one request's input, or raises BadInput.
    run: Callable[[list[Any]], list[Any]]  # Gives an answer for each input.
    offer: Offer | None = None  # The model that `run` calls, if it may be accelerated.


@dataclass(frozen=True)
class Task:
    """One kind of model. Only `load` may import torch or transformers, which can be missing."""

    name: str
    #: Whether a model is of this kind, judging by its JSON files.
    matches: Callable[[Checkpoint], bool]
    #: Links the files that the model needs, or raises `Unservable`. It should link the weights
    #: last, so that no refusal has to wait for their download.
    gather: Callable[[GatherRequest], None]
    #: Loads the model for `flambeau.hub.handler`. None for a task with a handler of its own.
    load: Callable[[LoadRequest], Runner] | None
    #: Whether to try this task only after all others, since their models may match it too.
    is_fallback: bool = False
    #: The module that the workers run.
    handler: str = "flambeau.hub.handler"
    #: What the server must know of such a model, such as its operations. `src/store/traits.h` lists
    #: the members. With none, it is run like a TorchServe model.
    traits: dict[str, Any] = field(default_factory=lambda: {"stateless": True})


def traits_of_handler(handler: str) -> dict[str, Any]:
    """The traits of a handler that archives may name too, and that the server therefore knows."""
    return dict(json.loads(Path(__file__).with_name("handler_traits.json").read_bytes())[handler])


def require(*modules: str, extra: str = "huggingface") -> None:
    """Refuse the model unless `modules` are installed. The message names the `extra` to install."""
    if shortage := extras.shortage(modules, extra):
        raise Unservable(shortage)
