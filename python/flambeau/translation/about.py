"""The translation server's About page. It shares the stylesheet in web/translate."""

from __future__ import annotations

from html import escape

# The translation page shows the <article> alone when the server asks for a key.
_PAGE = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>About Flambeau Translate</title>
<link rel="icon" href="static/favicon.svg" type="image/svg+xml">
<link rel="stylesheet" href="static/style.css">
<script src="static/theme.js"></script>
</head>
<body class="narrow">
<header>
<p class="brand"><img src="static/favicon.svg" alt="">Flambeau <span>Translate</span></p>
<nav><a class="quiet" href="./">Home</a></nav>
</header>
<main class="card"><article>
<h1>About</h1>
<p>This server translates with the model below. Machine translation makes mistakes, so have
anything that matters checked.</p>
<table id="facts">
{facts}
</table>
<h2>API</h2>
<p><code>/translate</code> takes JSON, a form or a query. In these examples, <code>$URL</code> is
the address of the translation page, without its last slash.</p>
<pre tabindex="0">{examples}</pre>
<table>
{parameters}
</table>
<p>The answer's <code>translation</code> has one item for each <code>source</code>. If any item has
a flaw, one of these fields lists its index.</p>
<table>
{flaws}
</table>
<p>A server that asks for a key takes it as <code>Authorization: Bearer KEY</code>.</p>
<h2>Credits</h2>
<p>The API and the commands follow
<a href="https://github.com/thammegowda/nllb-serve">nllb-serve</a>. Models run on
<a href="https://github.com/OpenNMT/CTranslate2">CTranslate2</a> or
<a href="https://github.com/huggingface/transformers">Transformers</a>. Each model is its authors'
work and has its own licence: the weights of Meta's NLLB-200 are CC-BY-NC-4.0, which excludes
commercial use.</p>
</article></main>
</body>
</html>
"""

_EXAMPLES = """\
curl "$URL/translate" -H 'Content-Type: application/json' \\
  -d '{"source": ["Good morning."], "src_lang": "en", "tgt_lang": "de"}'

curl "$URL/translate" -d source=Hello -d source=Goodbye -d tgt_lang=fra_Latn

curl "$URL/translate?source=Hello&src_lang=eng_Latn&tgt_lang=deu_Latn"

curl "$URL/languages"\
"""

_PARAMETERS = {
    "source": "The text. Repeat it, or give a list in JSON, to translate several.",
    "src_lang, tgt_lang": "A code such as deu_Latn or de. /languages lists them, and the defaults.",
    "sen_split": "Set it to false to translate each line whole, not sentence by sentence.",
}

_FLAWS = {
    "truncated": "The translation was cut at the length limit.",
    "lost": "A URL, a placeholder or a character that the model does not know could not be kept.",
    "too_short": "The translation is far shorter than its source, so sentences may be missing.",
}


def render(facts: dict[str, str]) -> str:
    """The whole page. Every visitor sees `facts`, so they should say nothing about the host."""
    return _PAGE.format(
        facts=_rows(facts),
        examples=escape(_EXAMPLES),
        parameters=_rows(_PARAMETERS),
        flaws=_rows(_FLAWS),
    )


def _rows(values: dict[str, str]) -> str:
    return "\n".join(
        f'<tr><th scope="row">{escape(name)}</th><td>{escape(value)}</td></tr>'
        for name, value in values.items()
    )
