"""`nllb-batch` with a model that translates into capitals, and starts at once."""

import sys
from types import SimpleNamespace

from flambeau.commands.nllb import batch
from flambeau.translation.languages import Languages


class Shouter:
    languages = Languages(["eng_Latn", "deu_Latn"])

    def pair(self, source, target):
        return self.languages.resolve(source), self.languages.resolve(target)

    def translate(self, texts, source, target, sentences):
        return [
            SimpleNamespace(text=text.upper().replace("BREAK", "\r\n"), truncated="endless" in text)
            for text in texts
        ]


def open_translator(model, options, on_progress):
    print("Loading", model, options)
    return Shouter()


if __name__ == "__main__":
    sys.modules["flambeau.translation.translator"] = sys.modules[__name__]
    batch.main()
