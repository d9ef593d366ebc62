"""`nllb-batch` with a model that translates into capitals, and starts at once."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from flambeau.commands.nllb import batch
from flambeau.translation import translator
from support.scripted_translator import UNKNOWN, ScriptedTranslator


def shout(text):
    if text == "endless":
        return "ENDLESS" + " " * 100
    return text.upper().replace("BREAK", "\r\n").replace("HUSH", "").replace("SMUDGE", UNKNOWN)


def open_translator(model, options, on_progress):
    print("Loading", model, options)
    return ScriptedTranslator(shout)


if __name__ == "__main__":
    translator.open_translator = open_translator
    batch.main()
