"""Find the pieces of a text that must not be translated: addresses, placeholders, code and markup.

No piece spans two lines. The patterns must take linear time on any text, so each repetition is
bounded, or it is possessive and stops where the next piece of its kind could begin.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple

import regex


class Kind(enum.Enum):
    WORD = enum.auto()  # Takes a word's place in the sentence, as {name} does.
    ADDRESS = enum.auto()  # A word that letters added to it would turn into another address.
    POSITIONAL = enum.auto()  # A word, such as %s, that a program finds by its order.
    OPEN = enum.auto()  # A tag that belongs to the text after it.
    CLOSE = enum.auto()  # A tag that belongs to the text before it.
    MARK = enum.auto()  # Stands beside the words, as an emoji does.
    BREAK = enum.auto()  # Ends a sentence, as </p> does.


class Span(NamedTuple):
    start: int
    end: int
    kind: Kind


class Rule(NamedTuple):
    kind: Kind
    example: str  # A test checks that the rule finds it.
    pattern: str  # Spaces in it are ignored.


#: The letters of the scripts that have no spaces between words, for use in a character class.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
#: An apostrophe as HTML or Android writes it. Inside a word it is part of the word, not a piece.
ESCAPED_APOSTROPHE = r"(?:&(?:apos|rsquo|\#0?39|\#x27|\#8217);|\\')"

# Text in these scripts follows an address or a name with no space, so it is not a part of one.
_ADJOINING = rf"[{UNSPACED}\p{{Hangul}}]"
_LETTER = rf"[\w--{_ADJOINING}]"
_NAME = rf"{_LETTER}[{_LETTER}\-]*+"
_START = rf"(?<![{_LETTER}\-])"
_FIRST_LABEL = rf"{_START} (?<![./\\])"
_ADDRESS_CHAR = rf"[{_LETTER}~%$&+=@\#/\\^\-]"
# The rest of an address. Punctuation belongs to it only if more follows, and brackets only in
# pairs, so that "(see example.com/a_(b))." ends after the first closing bracket. An adjoining
# script belongs to it only as a whole part of the path, as in /wiki/東京, and not after the host.
_REST = rf"""(?:
    {_ADDRESS_CHAR} | [.,;:!?'*|]++(?={_ADDRESS_CHAR})
    | (?<=[/=\#_\\-]) (?<!\.[a-z]{{2,6}}/) (?!\p{{Hiragana}}) {_ADJOINING}++
    | \([^\s()]*+\) | \[[^\s\[\]]*+\] | \{{[^\s{{}}]*+\}}
)*+"""
_AFTER_HOST = rf"(?!{_LETTER}) (?: (?=/|[:?\#]{_LETTER}) {_REST} )?"
# A bare "a.b" may also be an abbreviation or a missing space, so its ending must be a usual one.
# Endings that are also words or suffixes, such as "es" and "it", are left out.
_ENDINGS = """com org net edu gov info biz io ai app dev cloud online site shop local eu uk ca au nz
    fr nl ch pl ru cn jp kr br bat bin cfg conf cpp css csv dll doc docx env exe gif go gz htm html
    ini jar java jpeg jpg js json jsx log mar md mp3 mp4 onnx pdf php png ppt pptx properties pt py
    rb rs sh sql svg tar tmp toml ts tsx txt wav xls xlsx xml yaml yml zip"""
_FOLDER_WORD = r'[^\s\\/:*?"<>|,;]++'
_BRACES = r"\{ (?: [^{}] | \{ (?: [^{}] | \{[^{}]*+\} )*+ \} )*+ \}"
# What follows the % of a format. In "%-Hürde" the letter begins a word, but in "%.1fMB" it cannot.
_FORMAT = r"""[-+\#0,']{0,5} (?:\d{1,3}|\*)? (?:
    (?: \.(?:\d{1,3}|\*) (?:ll?)? | ll ) [A-Za-z] | [hlz]?[sd] | @(?:\w{1,64}@)?
    | (?:[hlz](?=[iufx]))? [A-Za-z](?!\p{L})
)"""
_CODE_ELEMENT = "(?i:code|kbd|pre|samp|script|style|tt|var)"
_BLOCK_ELEMENT = """(?i: article|aside|blockquote|body|caption|d[dlt]|div|figcaption|figure|footer
    |form|h[1-6r]|head|header|html|li|main|nav|[ou]l|option|p|section|table|t[dhr]|tbody|tfoot
    |thead|title|audio|video )"""
_ELEMENT = r"[A-Za-z][A-Za-z0-9_:.-]*+"
# With more than two plain words, as in "<press any other key>", it is text and not a tag.
_ATTRIBUTES = r"""(?: (?:\s++[A-Za-z0-9_:-]++){0,2} \s*+
    | (?=\s[^<>=]*+=) (?: [^<>"'] | "[^<"]*+" | '[^<']*+' )*+ )"""
_BBCODE = r"(?:[bisu]|code|color|img|quote|size|url)"
_BOLD = r"(?:\*{2,3}|__|~~)"
_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*+"
_QUALIFIER = rf"{_FIRST_LABEL} (?:{_IDENTIFIER}\.){{0,8}}"

#: Where two rules match at one place, the earlier one wins.
RULES = [
    Rule(Kind.BREAK, "\t", r"\t"),
    Rule(Kind.BREAK, "<p id=a>", rf"</?{_BLOCK_ELEMENT} (?:{_ATTRIBUTES}|\s[^<>]*+) /?>"),
    Rule(Kind.BREAK, "<!DOCTYPE html>", r"<![A-Za-z][^<>]*+> | <!\[CDATA\[ | \]\]>"),
    Rule(
        Kind.ADDRESS,
        "https://example.com/?a=1",
        rf"""(?<![A-Za-z0-9]) (?i: [a-z][a-z0-9+-]{{0,31}}:// | www\. | localhost(?=[:/]\w)
            | (?:mailto|tel|data|urn|magnet):\?? ) (?=[\w/:+\[{{]) {_REST}""",
    ),
    Rule(
        Kind.ADDRESS,
        "bob@example.com",
        rf"{_START} {_LETTER}[{_LETTER}.+%'\-]{{0,63}}+ @ (?!s\b) {_NAME} (?:\.{_NAME})*+",
    ),
    Rule(Kind.ADDRESS, "<bob@example.com>", r"<(?: \w++(?:://|[\w.+-]*+@) | [@\#] ) [^\s<>]++>"),
    Rule(Kind.ADDRESS, "@bob", rf"{_START} @{_NAME} (?:[.@/]{_NAME})*+"),
    Rule(
        Kind.ADDRESS,
        "10.0.0.1:80",
        rf"{_FIRST_LABEL} \d{{1,3}}(?:\.\d{{1,3}}){{3}} (?=[:/]\w) {_REST}",
    ),
    Rule(
        Kind.ADDRESS,
        r"C:\Program Files\a",
        rf"""{_START} (?: [A-Za-z]:\\ | (?<!\\)\\\\(?=\w) | %\w{{1,64}}+%\\ | \.\.?\\(?=\w\w) )
            (?: {_FOLDER_WORD} (?:\ (?!\p{{Ll}}){_FOLDER_WORD}){{0,3}} \\ )*+ {_REST}""",
    ),
    # Not the slash of "$5/month" or of "file(s)/folder(s)".
    Rule(
        Kind.ADDRESS,
        "/etc/hosts",
        rf"""(?: (?<![^\s(\["'=:,*\p{{Pi}}>]) | (?<={_ADJOINING})(?=[~.]|/{_NAME}[/.]\w) )
            (?: [A-Za-z]: | ~{_LETTER}{{0,32}}+ | \.\.? | \$[A-Za-z_]\w{{0,63}}+ )?
            / (?=\.?[A-Za-z_]|\d++/) {_REST}""",
    ),
    Rule(
        Kind.ADDRESS,
        "src/main.c",
        rf"""{_FIRST_LABEL} (?: \.?{_NAME}[/\\] ){{1,32}} (?:{_NAME}\.){{1,8}}
            [a-z][a-z0-9]{{0,9}} {_AFTER_HOST}""",
    ),
    Rule(
        Kind.ADDRESS,
        "example.com",
        rf"""{_FIRST_LABEL} (?:{_NAME}\.){{1,8}}
            (?: {"|".join(_ENDINGS.split())} | [a-z]{{2,24}}(?=/|:\d) ) (?!\.\w) {_AFTER_HOST}""",
    ),
    Rule(Kind.ADDRESS, ".gitignore", rf"(?<![^\s(\[]) \.[a-z]{{2}}{_NAME} {_AFTER_HOST}"),
    Rule(Kind.WORD, "%USER%", r"% [A-Z_]{2,64}+ %"),
    # Not the sign of "50%of" or of "20 %de".
    Rule(Kind.POSITIONAL, "%-5.2f", rf"(?<!\d) (?!(?<=\d\ )%\p{{L}}{{2}}) %{_FORMAT}"),
    Rule(Kind.POSITIONAL, "{}", r"\{ (?:[:!][^{}]*+)? \}"),
    Rule(Kind.WORD, "%(name)s", rf"% (?: \(\w++\) | \d\d?\$ ) {_FORMAT}"),
    Rule(Kind.WORD, "%1", r"(?<!\d) %[1-9] (?![.,]?\d) | %%"),
    Rule(Kind.WORD, "{name}", rf"[$\#%]?{_BRACES}"),
    Rule(Kind.WORD, "<%= name %>", r"<[%?][^<>]*+> | \[\[[^\[\]]*+\]\] | \\\([^()]*+\)"),
    Rule(Kind.WORD, "$name", rf"{_START} (?: \${_IDENTIFIER} | (?<!:):[a-z_][a-z0-9_]++:? )"),
    Rule(Kind.MARK, "&nbsp;", r"&nbsp; | \\[nrt]"),
    Rule(
        Kind.WORD,
        "&amp;",
        rf"""(?!(?<=\p{{L}}){ESCAPED_APOSTROPHE}\p{{L}})
            & (?: [A-Za-z][A-Za-z0-9]{{1,31}} | \#\d{{1,7}} | \#[xX]\p{{AHex}}{{1,6}} ) ;""",
    ),
    Rule(
        Kind.WORD,
        "`a b`",
        rf"``` (?:[^`]|`(?!``))++ ``` | `` (?:[^`]|`(?!`))++ `` | (?<!{_LETTER}) `[^`]++`",
    ),
    Rule(
        Kind.WORD,
        "<code>a <b>b</b></code>",
        rf"""<{_CODE_ELEMENT}\b[^<>]*+> (?: [^<] | <(?!/?{_CODE_ELEMENT}\b) )*+
            </{_CODE_ELEMENT}>""",
    ),
    Rule(Kind.WORD, "--verbose", rf"{_START} --[a-z][a-z0-9-]*+"),
    Rule(Kind.WORD, "user.name()", rf"{_QUALIFIER} {_IDENTIFIER}\(\)"),
    # Not the German "Lehrer_innen".
    Rule(
        Kind.WORD,
        "self.max_size",
        rf"""{_QUALIFIER} (?: __[a-z_]++(?<=__)
            | _{{0,2}}[A-Za-z0-9]++ (?!_in(?:nen)?\b) (?:_++[A-Za-z0-9]++)++ ) (?!{_LETTER})""",
    ),
    Rule(
        Kind.WORD,
        "java.lang.Error",
        rf"{_FIRST_LABEL} [a-z]{{2,}}+ (?:\.[A-Za-z][A-Za-z0-9_]++){{2,8}} (?!{_LETTER})",
    ),
    Rule(
        Kind.MARK, "<br>", rf"<(?i:br|img|input|wbr){_ATTRIBUTES}/?> | <{_ELEMENT}{_ATTRIBUTES}/>"
    ),
    Rule(Kind.MARK, "<!-- a > b -->", r"<!-- (?: [^<>] | <(?!!--) | (?<!--)> )*+ >"),
    Rule(
        Kind.MARK,
        "🐶",
        r"""(?: \p{Emoji_Presentation} | [\#*0-9]\ufe0f?\u20e3
            | \p{Extended_Pictographic} (?=[\ufe0f\u200d\p{Emoji_Modifier}])
        ) (?: [\ufe0f\U000e0020-\U000e007f] | \u200d\p{Extended_Pictographic} )*+""",
    ),
    Rule(Kind.OPEN, '<a title="a > b">', rf"<(?: {_ELEMENT}{_ATTRIBUTES} | \d++ )>"),
    Rule(Kind.CLOSE, "</a>", rf"</(?: {_ELEMENT} | \d++ ) \s*+>"),
    Rule(Kind.OPEN, "[color=red]", rf"\[{_BBCODE} (?:=[^\[\]]*+)? \] (?!\()"),
    Rule(Kind.CLOSE, "[/color]", rf"\[/{_BBCODE}\]"),
    # Markdown's links and bold. The text between the two marks is translated.
    Rule(Kind.OPEN, "![a](b)", r"!?\[ (?=[^\[\]]*+ \](?:\(|\[[A-Za-z]))"),
    Rule(Kind.CLOSE, "](a.md)", r"\]\( (?:[^()]|\([^()]*+\))*+ \) | \]\[[A-Za-z][^\[\]]*+\]"),
    Rule(Kind.OPEN, "**a", rf"(?<![\w*~.,!?:]) {_BOLD} (?=[^\s*_~])"),
    Rule(Kind.CLOSE, "a**", rf"(?<=[^\s*_~]) {_BOLD}"),
]
_ANY_RULE = "|".join(f"({rule.pattern})" for rule in RULES)
# No piece starts at a space or inside a word, unless it is an emoji made from a digit or a letter.
# Passing those places first saves most of the time.
_PLAIN = rf"""(?: \  | (?<=[A-Za-z0-9])[A-Za-z0-9] | (?<={_LETTER})[{_LETTER}--\p{{ASCII}}]
    | [{_ADJOINING}&&\w] ) (?![\ufe0f\u20e3])"""
_PIECE = regex.compile(rf"(?!{_PLAIN}) (?:{_ANY_RULE})", regex.VERBOSE | regex.VERSION1)


def find(line: str) -> Iterator[Span]:
    """The pieces of one line, in order."""
    for match in _PIECE.finditer(line):
        assert match.lastindex is not None  # Each rule is one group, and has none inside it.
        yield Span(*match.span(), RULES[match.lastindex - 1].kind)
