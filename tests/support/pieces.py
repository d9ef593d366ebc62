"""Random pieces of each kind that translation must keep, put into sentences."""

import random
import string


def _word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 8)))


def _among(letters, most=1):
    return lambda rng: "".join(rng.choices(letters, k=rng.randint(1, most)))


def _filled(*forms):
    """In a form, W becomes a random word and N a random number."""

    def make(rng):
        fillers = {"W": lambda: _word(rng), "N": lambda: str(rng.randint(2, 999))}
        return "".join(fillers[char]() if char in fillers else char for char in rng.choice(forms))

    return make


#: Each makes one piece. A NUL in it stands for some words of the sentence, which are translated.
KINDS = {
    "emoji": _among(["🐶", "✅", "👍🏽", "🇩🇪", "👨‍👩‍👧", "❤️", "1️⃣", "🏴‍☠️"], 2),
    "name": _filled("MuñW", "ŁWź", "SãW", "Wřák", "Wn\u0303W", "ÅWø"),
    "script": _among(["東京", "你好", "ひらがな", "한국어", "ไทย", "שלום", "مرحبا", "हिन्दी"]),
    "sign": _filled("¥N", "₹N", "N^N", "Nm²", "H₂O", "N½", "N÷N", "~N", "≤", "<", "→", "™", "√N"),
    "invisible": _among("\u200b\u2066\ue000\x07\x1f\ufeff\ufffc\u205f▁"),
    "url": _filled(
        "https://W.com/W?year=N&lang=en", "http://W.org:N/W_(W)#W", "www.W.net", "W.io/W/N",
        "https://ja.wikipedia.org/wiki/東京", "s3://W/W.csv", "mailto:W@W.com",
    ),
    "e-mail": _filled("W@my-W.com", "W.W+W@W.co.uk", "@W"),
    "path": _filled(
        "C:\\Users\\W\\W.txt", "D:\\Program Files\\W\\W.exe", "\\\\W\\W", "/etc/W/W.conf", "~/W",
        "./W/W", "W/W.py", "W.txt", "/N/W",
    ),
    "placeholder": _filled(
        "{W}", "{N}", "{}", "{W:.2f}", "{{ W.W }}", "${W}", "$W", "%s", "%d", "%.2f", "%(W)s",
        "%1$s", "%{W}", "&amp;", "&#N;",
    ),
    "code": _filled("`W --W`", "``W ` W``", "<code>W(W)</code>", "W_W", "W()", "--W", "W.W()"),
    "markup": _filled(
        "<b>\0</b>", '<a href="/W?W=N" title="W W">\0</a>', "<N>\0</N>", "**\0**", "[\0](W.md)",
        "<br/>", '<img src="W.png">', "<!-- W W -->", "\t",
    ),
}  # fmt: skip


def spiked(sentences, seed):
    """Each sentence with one to three pieces among its words, and the pieces in their order."""
    rng = random.Random(seed)
    kinds = list(KINDS)
    for number, sentence in enumerate(sentences):
        words = sentence[:-1].split()
        places = sorted(rng.sample(range(len(words)), rng.randint(1, min(3, len(words) - 1))))
        pieces = []
        # Every kind takes its turn, and is mixed with random others.
        names = [kinds[number % len(kinds)], *rng.choices(kinds, k=len(places) - 1)]
        for place, name in zip(places, rng.sample(names, len(names)), strict=True):
            piece = KINDS[name](rng)
            forms = [piece] if "\0" in piece else [f"{piece} \0", f"\0 {piece}"]
            words[place] = rng.choice(forms).replace("\0", words[place])
            pieces += piece.split("\0")
        yield " ".join(words) + sentence[-1], pieces


def missing(source, pieces, translation):
    """The pieces that `translation` has more or less often than `source`."""
    return [piece for piece in pieces if translation.count(piece) != source.count(piece)]
