"""A real `Translator` around a model that is a function, with one token for each character."""

import unicodedata
from types import SimpleNamespace

from flambeau.translation.alphabet import Alphabet
from flambeau.translation.languages import Languages
from flambeau.translation.pairs import Pair
from flambeau.translation.translator import Translator

UNKNOWN = "\ufffd"
_LANGUAGES = Languages(["eng_Latn", "deu_Latn", "zho_Hans", "tha_Thai"])


class ScriptedTranslator(Translator):
    """`model` turns a sentence into its translation. Its tokenizer lacks the letters `unknown`."""

    def __init__(self, model, unknown=""):
        self._model = model
        self._unknown = str.maketrans(dict.fromkeys(unknown, UNKNOWN))
        self._width = 512
        self.record = SimpleNamespace(max_source_tokens=256, max_output_tokens=0, beam_size=1)
        self.profile = SimpleNamespace(positions=1024, unknown=ord(UNKNOWN))
        self.pairs = SimpleNamespace(
            resolve=lambda *codes: tuple(map(_LANGUAGES.resolve, codes)),
            framing=lambda source, target: Pair(source, target, [], [], []),
        )
        self.codec = SimpleNamespace(
            encode=self._encode, decode=self._decode, restate=self._restate
        )
        self.engine = SimpleNamespace(device="cpu", run=self._generate)
        self._alphabet = Alphabet(self.codec)

    def _encode(self, text):
        return list(map(ord, unicodedata.normalize("NFKC", text).translate(self._unknown)))

    def _decode(self, ids):
        return "".join(map(chr, ids)).replace(UNKNOWN, "").strip()

    def _restate(self, text):
        ids = self._encode(text)
        return "" if ord(UNKNOWN) in ids else self._decode(ids)

    def _generate(self, rows, tokens_max):
        prompts = ["".join(map(chr, row.source)) for row in rows]
        return [list(map(ord, self._model(prompt)))[:tokens_max] for prompt in prompts]
