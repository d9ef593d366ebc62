"""Load a text model's vocabulary, even one saved by torchtext, which ended with torch 2.3."""

from __future__ import annotations

import pickle
import types
from collections.abc import Mapping
from typing import Any

from flambeau.loading.compiling import is_installed

_UNKNOWN_TOKEN = "<unk>"


def load_vocabulary(path: str) -> Any:
    """Something that gives a token's id as `vocabulary[token]`."""
    import torch

    module: Any = pickle
    if not is_installed("torchtext"):
        module = types.SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=pickle.load)
    return torch.load(path, pickle_module=module, weights_only=False)


def token_id(vocabulary: Any, token: str) -> Any:
    """The token's id. A plain dict has no default, so a token that it lacks gets `<unk>`'s id."""
    try:
        return vocabulary[token]
    except KeyError:
        if isinstance(vocabulary, Mapping) and _UNKNOWN_TOKEN in vocabulary:
            return vocabulary[_UNKNOWN_TOKEN]
        raise


class _TorchtextVocabulary(dict[str, int]):
    """Stands in for each of torchtext's classes named `Vocab` when one is unpickled."""

    default_index: int | None = None

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # The C++ class
            _version, defaults, tokens, _tensors = state
            self.update((token, index) for index, token in enumerate(tokens))
            self.default_index = defaults[0] if defaults else None
        elif "vocab" in state:  # The module that wraps it
            self.update(state["vocab"])
            self.default_index = state["vocab"].default_index
        else:  # The Python class of 0.9 and earlier
            self.update(state["stoi"])
            self.default_index = self.get(_UNKNOWN_TOKEN)

    def __missing__(self, token: str) -> int:
        if self.default_index is None:
            raise KeyError(token)
        return self.default_index


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("torchtext.") and name == "Vocab":
            return _TorchtextVocabulary
        return super().find_class(module, name)
