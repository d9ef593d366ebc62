"""Splitting text for a translation model, and putting it back."""

import random

import pytest
import sentencex

from flambeau.translation.languages import Languages
from flambeau.translation.segments import halve, separator, split

CODES = "en de el zh ja th hi ur am my hy bo km sat"
language = Languages(CODES.split()).resolve
EN, ZH = language("en"), language("zh")
ATOMS = [
    *" \t\n\r\x0b\x1f\x85\xa0\u2028\u3000\u200d\u0301\ufeff\ud800\0.!?\"'()«»。「」།។।😀1好ßİ",
    *("\r\n", ". ", "Dr. ", "Word ", "word", "...", "a@b.c", "Sentence goes on. " * 9),
]


def random_texts(count):
    for seed in range(count):
        rng = random.Random(seed)
        atoms = rng.sample(ATOMS, rng.randint(1, len(ATOMS)))
        text = "".join(rng.choices(atoms, k=rng.choice((1, 3, 20, 400))))
        yield text, language(rng.choice(CODES.split()))


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("en", 'Dr. Smith paid $3.50 on Jan. 5. |He said "Go." |Why? |See a.com now!'),
        ("de", "Am 3. Oktober kam z.B. Prof. Müller. |Gut."),
        ("el", "Πώς είσαι; |Καλά."),
        ("zh", "你好。|他来了\uff01|再见"),
        ("hi", "यह है। |वह है।"),
        ("ur", "یہ ہے\u06d4 |کیوں؟ |ہے"),
        ("am", "ሰላም። |ደህና።"),
        ("my", "နေကောင်း။ |နေကောင်း။"),
        ("hy", "Բարեւ\u0589 |Լավ\u0589"),
        ("bo", "བཀྲ་ཤིས། |བདེ་ལེགས།"),
        ("km", "សួស្តី។ |សុខ។"),
        ("sat", "ᱡᱚᱦᱟᱨ᱾ |ᱡᱚᱦᱟᱨ᱾"),
    ],
)
def test_sentences_in_each_script(code, text):
    pieces = split(text.replace("|", ""), language(code), True).sentences
    assert pieces == [piece.strip() for piece in text.split("|")]


def test_lines_are_pieces_without_sentences_and_letterless_text_is_none():
    layout = split("  One. Two.\r\n\r\n12 + 3\n\tThree \n", None, False)
    assert layout.sentences == ["One. Two.", "Three"]
    assert layout.join(["A", "B"], EN) == "  A\r\n\r\n12 + 3\n\tB \n"
    for text in ("", " \n", "12. 13! 😀"):
        assert split(text, EN, True).sentences == []


def test_joining_the_pieces_gives_back_the_text():
    for text, source in random_texts(600):
        for sentences in (True, False):
            layout = split(text, source, sentences)
            assert layout.join(layout.sentences, source) == text
            assert not any(char.isalpha() for gap in layout.gaps for char in gap)
            for piece in layout.sentences:
                assert piece.splitlines() == [piece.strip()]
                assert any(map(str.isalpha, piece))


def test_a_long_line_splits_as_its_sentences_do():
    rng = random.Random(1)
    sentences = [f"Then Dr. Lee saw {'many ' * rng.randint(0, 400)}birds." for _ in range(300)]
    assert split(" ".join(sentences), EN, True).sentences == sentences


def test_a_long_quotation_is_split_too():
    middle = ["This is a long speech."] * 12
    sentences = ['"It starts here.', *middle, 'It ends here."', "He sat down."]
    assert split(" ".join(sentences), EN, True).sentences == sentences


@pytest.mark.parametrize("unit", ["。好", '"a. ', "(", "a", " ", "A. ", "។)", "Go on. "])
def test_the_splitter_sees_little_at_a_time_and_each_character_a_few_times(monkeypatch, unit):
    seen = []
    segment = sentencex.segment
    monkeypatch.setattr(
        sentencex, "segment", lambda code, text: seen.append(len(text)) or segment(code, text)
    )
    text = f"a{unit * (50_000 // len(unit))}a"
    layout = split(text, EN, True)
    assert layout.join(layout.sentences, EN) == text
    assert max(seen) < 1000
    assert sum(seen) < 8 * len(text)


def test_spacing_follows_the_target_script():
    english = split("One. Two.\nThree.", EN, True)
    assert english.join(["一。", "二。", "三。"], ZH) == "一。二。\n三。"
    assert english.join(["一.", "二.", "三."], ZH) == "一. 二.\n三."
    assert english.join(["หนึ่ง", "สอง", "สาม"], language("th")) == "หนึ่ง สอง\nสาม"
    chinese = split("一。二。\n三。", ZH, True)
    assert chinese.join(["One.", "Two.", "Three."], EN) == "One. Two.\nThree."
    assert chinese.join(["壱。", "弐。", "参。"], language("ja")) == "壱。弐。\n参。"
    assert (separator(EN), separator(ZH)) == (" ", "")


@pytest.mark.parametrize(
    "text",
    [
        "one two three. |four, five six seven eight",
        "one two three, |four five six seven eight",
        "a, one two three |four five six",
        "一二三、|四五六七八九",
        "一二三|四五六",
        "e\u0301|e\u0301e\u0301",
    ],
)
def test_halving_takes_the_best_break(text):
    assert halve(text.replace("|", "")) == tuple(part.strip() for part in text.split("|"))


def test_halving_loses_nothing_and_makes_progress():
    assert [halve(text) for text in ("", "a", "e\u0301")] == [None] * 3
    for text, _ in random_texts(600):
        text = text.strip()
        halves = halve(text)
        assert halves or len(text) <= 64
        for half in halves or ():
            assert half == half.strip() != ""
            assert len(half) <= len(text) * 3 // 4 + 1
        if halves:
            assert "".join("".join(halves).split()) == "".join(text.split())
