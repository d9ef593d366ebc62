"""Translation. Its models run under `flambeau.translation.handler`."""

from __future__ import annotations

from flambeau import extras
from flambeau.files.checkpoint import (
    find_some,
    find_weights,
)
from flambeau.tasks.task import (
    Checkpoint,
    GatherRequest,
    Task,
    require,
    traits_of_handler,
)
from flambeau.translation import families
from flambeau.translation.options import Options

_HANDLER = "flambeau.translation.handler"

#: The architectures that translate, for each `model_type`.
_ARCHITECTURES = {
    "m2m_100": ("M2M100ForConditionalGeneration",),
    "mbart": ("MBartForConditionalGeneration",),
    "marian": ("MarianMTModel",),
    "t5": ("T5ForConditionalGeneration", "T5WithLMHeadModel"),
}


def _matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.architecture in _ARCHITECTURES.get(str(checkpoint.config["model_type"]), ())


def _gather(request: GatherRequest) -> None:
    from flambeau.translation.prepare import prepare  # The other tasks' workers have no use for it.

    name, link, folder, settings, report = request
    options = Options(**settings)
    require(*extras.TRANSLATION, extra="translation")
    family = families.detect_family(link)
    for file in families.SETTINGS_FILES:
        link(file)
    for group in families.VOCABULARY_FILES[family]:
        find_some(link, group, "tokenizer")
    if family is families.Family.MARIAN:
        link("target_vocab.json")
    find_weights(link)
    prepare(name, folder, family, options, report)


TASK = Task(
    "translation", _matches, _gather, None, handler=_HANDLER, traits=traits_of_handler(_HANDLER)
)
