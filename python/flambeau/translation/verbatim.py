"""Find the pieces of a text that must not be translated: addresses, placeholders, code and markup.

No piece spans two lines. The patterns take linear time on any text: each repetition is bounded,
or it is possessive and stops where the next piece of its kind could begin.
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


#: The letters of the scripts that have no spaces between words, for use in a character class.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"

# Text in these scripts follows an address with no space, so it is not taken as part of one.
_ADJOINING = rf"[{UNSPACED}\p{{Hangul}}]"
_LETTER = rf"[\w--{_ADJOINING}]"
_NAME = rf"{_LETTER}[{_LETTER}\-]*+"
_START = rf"(?<![{_LETTER}\-])"
_ADDRESS_CHAR = rf"[{_LETTER}~%$&+=@\#/\\^\-]"
# The rest of an address. Punctuation belongs to it only if more follows, and brackets only in
# pairs, so that "(see example.com/a_(b))." ends after the first closing bracket.
_REST = rf"""(?:
    {_ADDRESS_CHAR} | (?<=[/=\#_\\-]){_ADJOINING}++ | [.,;:!?'*|]++(?={_ADDRESS_CHAR})
    | \([^\s()]*+\) | \[[^\s\[\]]*+\] | \{{[^\s{{}}]*+\}}
)*+"""
_FOLDER_WORD = r'[^\s\\/:*?"<>|,;]++'
_ADDRESS = rf"""
    (?<![A-Za-z0-9]) (?i: [a-z][a-z0-9+-]{{0,31}}:// | www\. | (?:mailto|tel|data|urn|magnet):\?? )
        (?=[\w/+\[{{]) {_REST}
    | {_START} {_LETTER}[{_LETTER}.+%'\-]{{0,63}}+ @ {_NAME} (?:\.{_NAME})*+
    | {_START} @{_NAME} (?:[.@/]{_NAME})*+
    | {_START} (?<!\.) \d{{1,3}}(?:\.\d{{1,3}}){{3}} (?=[:/]\w) {_REST}
    # A Windows path. The name of a folder may have spaces, as "Program Files" does.
    | {_START} (?: [A-Za-z]:\\ | (?<!\\)\\\\(?=\w) | %\w{{1,64}}+%\\ | \.\.?\\ )
        (?: {_FOLDER_WORD} (?:\ {_FOLDER_WORD}){{0,3}} \\ )*+ {_REST}
    | (?<![{_LETTER}/<.\-]) (?: [A-Za-z]: | ~{_LETTER}{{0,32}}+ | \.\.? | \$\w{{1,64}}+ )?
        / (?=\.?[{_LETTER}--\d]) {_REST}
    # A host or a file, as in example.com/a or src/main.c, but not an abbreviation such as "p.ex."
    | {_START} (?<![./\\]) (?: \.?{_NAME}[/\\] ){{0,32}}
        (?: (?=[\d_-]*+\p{{L}}) {_LETTER}{{2}} | (?<=[/\\]){_LETTER} | \w(?=\.(?:com|\w\w/)) )
        [{_LETTER}\-]*+ (?:\.{_NAME}){{0,8}}
        \. (?: [a-z][a-z0-9]{{1,3}} | [ch] | [a-z]++(?=/|:\d) ) (?!{_LETTER})
        (?: (?=/|[:?\#]\w) {_REST} )?
"""
_BRACES = r"\{ (?: [^{}] | \{ (?: [^{}] | \{[^{}]*+\} )*+ \} )*+ \}"
_PRINTF = r"""[-+\#0]{0,5} (?:\d{1,3}|\*)? (?:\.(?:\d{1,3}|\*))? (?:hh|ll|[hlzjt])?
    (?: [sd@] | [A-Za-z](?![A-Za-z]) )"""
_POSITIONAL = rf"(?<!\d) %(?![A-Z_]{{1,64}}+%) {_PRINTF} | \{{ (?:[:!][^{{}}]*+)? \}}"
_CODE_ELEMENTS = "code|kbd|pre|samp|script|style|tt|var"
_WORD = rf"""
    ``` (?:[^`]|`(?!``))++ ``` | `` (?:[^`]|`(?!`))++ `` | (?<!{_LETTER})`[^`]++`
    | <(?P<element>(?i:{_CODE_ELEMENTS})) \b[^<>]*+>
        (?: [^<] | <(?!/?(?i:{_CODE_ELEMENTS})\b) )*+ </(?i:(?P=element))>
    | <%[^<>]*+> | <\?[^<>]*+> | \[\[[^\[\]]*+\]\] | [$\#%]?{_BRACES}
    | (?<!\d) % (?: [A-Z_]{{1,64}}+% | (?:\(\w++\)|\d\d?\$){_PRINTF} | [1-9](?!\d) ) | %%
    | {_START} (?: \$[A-Za-z_]\w*+ | (?<!:):[a-z_][a-z0-9_]++:? | --[a-z][a-z0-9-]*+ )
    | {_START} (?: __[a-z_]++(?<=__) | _{{0,2}}[A-Za-z0-9]++_\w*[A-Za-z0-9] | [A-Za-z]\w*+\(\) )
    | & (?:[A-Za-z][A-Za-z0-9]{{1,31}}|\#\d{{1,7}}|\#[xX]\p{{AHex}}{{1,6}}) ;
"""
# With more than two plain words, as in "<press any other key>", it is text and not a tag.
_ATTRIBUTES = r"""(?: (?:\s++[\w:-]++){0,2} \s*+
    | (?=\s[^<>=]*+=) (?: [^<>"'] | "[^<"]*+" | '[^<']*+' )*+ )"""
_BLOCK_ELEMENTS = (
    "article|aside|blockquote|body|caption|d[dlt]|div|figcaption|figure|footer|form|h[1-6r]|head"
    "|header|html|li|main|nav|[ou]l|option|p|section|table|t[dhr]|tbody|tfoot|thead|title"
)
_BBCODE = r"(?:[bisu]|code|color|img|quote|size|url)"
_EMPHASIS = r"(?:\*{2,3}|__|~~)"
_EMOJI = r"""(?:
    \p{Emoji_Presentation} | [\#*0-9]\ufe0f?\u20e3
    | \p{Extended_Pictographic} (?=[\ufe0f\u200d\p{Emoji_Modifier}])
) (?: [\ufe0f\U000e0020-\U000e007f] | \u200d\p{Extended_Pictographic} )*+"""
#: An apostrophe as HTML writes it. Inside a word it is part of the word, and not a piece.
APOSTROPHE_ENTITY = r"&(?:apos|rsquo|\#0?39|\#x27|\#8217);"

# Where two patterns match at one place, the earlier one wins.
_PATTERNS = {
    # A tab separates columns, unless it is in the middle of a sentence.
    Kind.BREAK: rf"""</?(?i:{_BLOCK_ELEMENTS}) {_ATTRIBUTES} /?> | <![A-Za-z][^<>]*+>
        | (?<![\p{{Ll}},]\ ?)\t | \t(?!\ ?\p{{Ll}})""",
    Kind.ADDRESS: rf"{_ADDRESS} | <\w++(?:://|[\w.+-]*+@)[^\s<>]++>",
    Kind.POSITIONAL: _POSITIONAL,
    Kind.WORD: rf"(?!(?<=\p{{L}}){APOSTROPHE_ENTITY}\p{{L}} | &nbsp;) (?:{_WORD})",
    Kind.MARK: rf"""<(?i:br|img|input|wbr) {_ATTRIBUTES} /?> | <\w[\w:.-]*+ {_ATTRIBUTES} />
        | <!--(?:[^<>]|<(?!!--)|(?<!--)>)*+> | &nbsp; | \\[nrt] | \t | {_EMOJI}""",
    Kind.OPEN: rf"""<(?:\p{{L}}[\w:.-]*+{_ATTRIBUTES}|\d++)> | \[{_BBCODE}(?:=[^\[\]]*+)?\](?!\()
        | !?\[(?=[^\[\]]*+\]\() | (?<![\w*~.,!?:]){_EMPHASIS}(?=[^\s*_~])""",
    Kind.CLOSE: rf"""</\w[\w:.-]*+\s*+> | \[/{_BBCODE}\] | \]\( (?:[^()]|\([^()]*+\))*+ \)
        | (?<=[^\s*_~]){_EMPHASIS}""",
}
_ANY = "|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in _PATTERNS.items())
# No piece starts at a space or inside a word. Passing those places first saves most of the time.
_PIECE = regex.compile(rf"(?!\ |(?<=[A-Za-z])[A-Za-z]) (?:{_ANY})", regex.VERBOSE | regex.VERSION1)


def find(line: str) -> Iterator[Span]:
    """The pieces of one line, in order."""
    for match in _PIECE.finditer(line):
        yield Span(*match.span(), next(kind for kind in Kind if match[kind.name]))
