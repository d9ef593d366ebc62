"""What the model is shown, and what comes back when the model misbehaves."""

import random
import re

import pytest
import regex

from flambeau.translation import verbatim
from flambeau.translation.passage import Flaw
from support.pieces import missing, spiked
from support.scripted_translator import UNKNOWN, ScriptedTranslator
from support.sentences import sentences

FOREIGN = "".join(map(chr, range(0xA1, 0xD800))) + "\ue000\ufeff\x07<^~{}\\`"
STAND_IN = re.compile(r"[XZQ]\d+")


def translate(text, model=str.upper, unknown="ñ¥東<^", pair=("en", "de"), split=True):
    """The translation, its flaws, and the sentences that the model was given."""
    prompts = []

    def recording(prompt):
        prompts.append(prompt)
        return model(prompt)

    translator = ScriptedTranslator(recording, unknown)
    (result,) = translator.translate([text], *translator.pair(*pair), split)
    return result.text, result.flaws, prompts


def answering(answers):
    return lambda prompt: answers.get(prompt, prompt.upper())


@pytest.mark.parametrize(
    "marked",
    [
        "See «https://example.com/r?year=2024&lang=en», or («http://a.org/x_(y)»).",
        "Go to «www.example.com». Or «example.org/help»? Or «t.co/x», «x.com» or «10.0.0.1:80/a»!",
        "请访问«https://example.com»了解«https://ja.wikipedia.org/wiki/東京»。",
        "Write to '«o'neil+x@my-company.co.uk»', «<bob@example.com>» or «@bob».",
        "In «C:\\Program Files\\My App\\a.exe» and «D:\\b» or «\\\\host\\share», «%APPDATA%\\x».",
        "Edit «/etc/hosts», «~/.bashrc», «../a/b», «$HOME/bin», «src/main.c» and «notes.txt».",
        "«{name}» «{0:.2f}» «{}» «{{ a.b }}» «{% if x %}» «${x}» «$x» «:name» «[[a]]» «<%= a %>»",
        "«{n, plural, one {# item} other {# items}}»",
        "«%s» «%-5.2f» «%(a)s» «%1$s» «%@» «%1» «%%» «%USER%» «%Y»-«%m» «%d»th",
        "Run «`a b`», «`it's`», «``a ` b``», «<code>a <b>b</b></code>», «a_b», «f()» or «--all».",
        '«<a href="x" title="a > b">»a«</a>» «<br>» «<x-y z="1"/>» «<!-- a > b -->» «<0>»b«</0>»',
        "«**»a«**», «[»b«](c.md)», «![»d«](e f)», «[b]»g«[/b]» «&amp;» «&#8364;»«&nbsp;»a«\\n»b",
        "A «🐶», «👨‍👩‍👧», «❤️», 1«1️⃣» and «1️⃣».",
        "It costs $5, or 50% of 3.5 km/h and/or he/she/they, on 12/05/2024 at 5 p.m.",
        "That is, e.g., the U.S. Ph.D. (z.B. p.ex. i.e.) [sic] [1] -- well...maybe: no.",
        "If a < b and c > d, <press any other key>. It is 100%sure, R&D; don&#39;t. Acme® © 2*3",
        "$5/month, 5 €/Monat, 5%/year, file(s)/folder(s), 100元/kg, 中文/English, السيد /محمد",
        "请把«max_size»参数和«$HOME»目录、在Python中调用«print()»即可、见«/etc/hosts»文件。",
        "詳しくは«https://example.com/»をご覧ください。请访问«https://example.com/»了解更多",
        "Call «user.getName()», «java.lang.Error», «.env», «localhost:8080/api», «/2024/report».",
        "«\\(name)» «%.1f»MB «%llu»KB «%,d» «%1$,.2f» «%#@files@» «%Y»«%m»«%d» «[»a«][ref]»",
        "<红楼梦>, 5 %-Hürde, 20 %de, %3,5, étudiant.es, Dr.med., fine.and, amig@s, Lehrer_innen",
        "Go to «C:\\Windows» and open System32, «<video controls autoplay muted>».",
        "Don`t say `hello' to them.",
    ],
)
def test_the_pieces_that_are_found(marked):
    line = marked.replace("«", "").replace("»", "")
    assert [line[a:b] for a, b, _ in verbatim.find(line)] == re.findall("«(.*?)»", marked)


@pytest.mark.parametrize("rule", verbatim.RULES, ids=lambda rule: rule.example)
def test_each_rule_finds_its_example(rule):
    assert next(verbatim.find(rule.example)).kind is rule.kind
    assert regex.search(rule.pattern, rule.example, regex.VERBOSE | regex.VERSION1)


@pytest.mark.parametrize(
    ("source", "prompts", "expected"),
    [
        ("Hi {name}, you have %d.", ["Hi X1, you have X2."], "HI {name}, YOU HAVE %d."),
        ("Click <b>here</b>.", ["Click X1 here X2."], "CLICK <b>HERE</b>."),
        ("✅ <i>Buy milk</i> 🐶", ["Buy milk"], "✅ <i>BUY MILK</i> 🐶"),
        ("¥ is money", ["X1 is money"], "¥ IS MONEY"),
        ("Ask Muñoz for ¥5,000.", ["Ask X1 for X2."], "ASK Muñoz FOR ¥5,000."),
        ("It is 10^3 km² big.", ["It is X1 big."], "IT IS 10^3 km² BIG."),
        ("Make it {w}px.", ["Make it X1 px."], "MAKE IT {w} PX."),
        ("The X1 and {a}.", ["The X1 and Z1."], "THE X1 AND {a}."),
        ("x1 z1 q1 {a} go", ["x1 z1 q1", "go"], "X1 Z1 Q1 {a} GO"),
        ("See a.com. {b} left.", ["See X1.", "X1 left."], "SEE a.com. {b} LEFT."),
        ("One.</b> Two.<br>Three", ["One.", "Two.", "Three"], "ONE.</b> TWO.<br>THREE"),
        ("<li>one</li><li>two</li>", ["one", "two"], "<li>ONE</li><li>TWO</li>"),
        ("Name\tAge\t\tjob", ["Name", "Age", "job"], "NAME\tAGE\t\tJOB"),
        ("Call a.b() or c.{d} now.", ["Call X1 or c. X2 now."], "CALL a.b() OR C. {d} NOW."),
        ("El 3.º piso", ["El X1 piso"], "EL 3.º PISO"),
        ("Don\\'t go", ["Don't go"], "DON'T GO"),
        ("I don&#39;t ﬁt…", ["I don't fit..."], "I DON'T FIT..."),
        ("東 {a} <b>", [], "東 {a} <b>"),
        ("a\x1eb \ufffc c\u205fD", ["a", "b X1 c X2 D"], "A\x1eB \ufffc C\u205fD"),
    ],
)
def test_what_the_model_sees(source, prompts, expected):
    text, flaws, seen = translate(source)
    assert (text, flaws, sorted(seen)) == (expected, set(), sorted(prompts))


def test_signs_inside_a_word_do_not_break_it():
    text, _, prompts = translate("It\u2019s co\u00adop\u2011based.", unknown="\u2019\u2010\u00ad")
    assert translate("Mu\u00adño\u2019s", unknown="\u2019\u00adñ")[0] == "Mu\u00adño'S"
    assert (text, prompts) == ("IT'S COOP-BASED.", [f"It's co{UNKNOWN}op-based."])


def test_a_piece_stays_joined_to_a_word_that_the_model_copied():
    assert translate("It is {w}px.", lambda text: "Es ist X1 px.")[0] == "Es ist {w}px."


def test_pieces_go_where_the_model_puts_them():
    model = answering({"X1 met X2 today.": "Heute traf X2 den X1."})
    assert translate("{a} met {b} today.", model)[0] == "Heute traf {b} den {a}."


@pytest.mark.parametrize(
    ("source", "output", "retried"),
    [
        ("Ask {a} about {b} now.", "Frag nach X2.", ["Ask", "about X1 now."]),
        ("Ask {a} about {b} now.", "X1 X2 und X2.", ["Ask X1 about", "now."]),
        ("Ask {a} about {b} now.", "X1 X2 X3.", ["Ask", "about", "now."]),
        ("Ask {a} about {b} now.", "X1s X2.", ["Ask", "about", "now."]),
        ("Ask %s about %d now.", "Zu X2 frag X1.", ["Ask", "about", "now."]),
        ("Ask a.com, then go.", "Die X1-Seite.", ["Ask", "then go."]),
        ("Ask <b>me</b> now.", "Frag X2 mich X1.", ["Ask", "me", "now."]),
        ("Ask <b>me</b> now.", "Frag mich X1 X2 jetzt.", ["Ask", "me", "now."]),
        ("<b>Ask</b> me.", "X1 Frag mich.", ["Ask", "me."]),
    ],
)
def test_after_a_fault_the_text_around_the_piece_is_translated(source, output, retried):
    outputs = [output]
    text, flaws, prompts = translate(source, lambda text: outputs.pop() if outputs else text)
    assert (text, flaws, sorted(prompts[1:])) == (source, set(), sorted(retried))


def test_a_sentence_is_tried_at_most_three_times():
    def drops_the_first(prompt):
        return prompt.replace("X1", "") + "."

    source = "a {a} b {b} c {c} d {d} e"
    text, _, prompts = translate(source, drops_the_first)
    assert text == source
    assert sum("e" in prompt for prompt in prompts) == 3


def test_from_a_script_without_spaces():
    pair = ("zh", "en")
    model = answering({"点击 X1 这里 X2 访问 X3 吧": "Click X1 here X2 to visit X3 now"})
    source = "点击<b>这里</b>访问a.com/b吧"
    assert translate(source, model, pair=pair)[0] == "Click <b>here</b> to visit a.com/b now"
    assert translate("访问a.com/b吧", lambda text: "go", pair=pair)[0] == "go a.com/b go"
    assert translate("我去東京", pair=pair)[2] == ["我去 X1 京"]


def test_a_long_sentence_is_halved_between_its_pieces():
    source = "word <b>{a}</b> 🐶 Word https://example.com/a,b " * 200 + "end"
    text, _, prompts = translate(source, lambda text: text)
    assert text == source
    assert max(map(len, prompts)) <= 256


@pytest.mark.parametrize("unknown", [FOREIGN, FOREIGN + "0123456789"], ids=["digits", "no digits"])
@pytest.mark.parametrize("split", [True, False])
def test_no_model_can_lose_or_double_a_piece(unknown, split):
    rng = random.Random(0)

    def careless(prompt):
        def spoil(match):
            return rng.choice([match[0]] * 4 + ["", f"{match[0]} {match[0]}", "X7", f"{match[0]}e"])

        words = STAND_IN.sub(spoil, prompt).split()
        return " ".join(rng.sample(words, len(words)))

    cases = list(spiked(sentences(400), seed=1))
    translator = ScriptedTranslator(careless, unknown)
    results = translator.translate([c[0] for c in cases], *translator.pair("en", "de"), split)
    for (source, pieces), result in zip(cases, results, strict=True):
        assert missing(source, pieces, result.text) == [], (source, result.text)
        assert not STAND_IN.search(result.text), (source, result.text)


def test_a_model_that_copies_gives_back_any_text():
    atoms = [
        *"<>/{}%`*[]().,:@&;\\\t\n\x1e\ufffc\u205f\u0301ñ東¥²🐶",
        " ",
        "a",
        "b>",
        "X1",
        "go ",
        " To",
    ]
    rng = random.Random(0)
    texts = ["".join(rng.choices(atoms, k=rng.randint(1, 30))) for _ in range(2000)]
    translator = ScriptedTranslator(lambda text: text, FOREIGN)
    results = translator.translate(texts, *translator.pair("en", "de"))
    alike = str.maketrans("`", "'", " ")  # Inside a word, a backtick is an apostrophe.
    for text, result in zip(texts, results, strict=True):
        assert result.text.translate(alike) == text.translate(alike)


@pytest.mark.parametrize(
    ("output", "target", "flaws"),
    [
        ("Es regnet sehr. Wir bleiben hier. Sie lesen.", "de", set()),
        ("Es gießt. Wir ruhen. Sie lesen.", "de", set()),
        ("Es regnet sehr, wir bleiben und sie lesen viel.", "de", set()),
        ("Es regnet sehr. Wir bleiben hier.", "de", {Flaw.TOO_SHORT}),
        ("Es regnet sehr viel. Wir bleiben zu Haus.", "de", {Flaw.TOO_SHORT}),
        ("ฝนตกหนัก เราอยู่บ้าน พวกเขาอ่าน", "th", set()),
        ("ฝนตก", "th", {Flaw.TOO_SHORT}),
        ("", "de", {Flaw.TOO_SHORT}),
        (f"{UNKNOWN}l fließt sehr. Wir bleiben hier. Sie lesen.", "de", {Flaw.LOST}),
        ("ja " * 100, "de", {Flaw.TRUNCATED}),
    ],
)
def test_flaws(output, target, flaws):
    source = "It rains a lot. We stay at home. They read."
    assert translate(source, lambda text: output, pair=("en", target), split=False)[1] == flaws
