"""One request's texts: read into sentences a little at a time, and put back together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flambeau.translation import segments
from flambeau.translation.codec import Codec
from flambeau.translation.engines import Row
from flambeau.translation.pairs import Pair
from flambeau.translation.planner import Job, Sentence

_BLOCK_CHARS = 4096
_CHARS_PER_TOKEN_MAX = 16  # A longer piece is halved without being tokenised first.


class Translation(NamedTuple):
    text: str
    truncated: bool


class _Block(NamedTuple):
    """Some whole lines of one of the request's texts."""

    layout: segments.Layout
    parts: list[list[Sentence | str]]  # The parts of each piece. A string is not translated.


class Document:
    def __init__(
        self, texts: Sequence[str], pair: Pair, sentences: bool, codec: Codec, tokens_max: int
    ) -> None:
        self._pair = pair
        self._codec = codec
        self._tokens_max = tokens_max
        self._items: list[list[_Block]] = []
        self.job = Job(self._read(texts, sentences))

    def translations(self) -> list[Translation]:
        """The translation of each text. Call this only once the job is done."""
        return [self._assemble(blocks) for blocks in self._items]

    def _read(self, texts: Sequence[str], sentences: bool) -> Iterator[tuple[int, list[Sentence]]]:
        for text in texts:
            self._items.append([])
            for lines in _blocks(text):
                block = _Block(segments.split(lines, self._pair.source, sentences), [])
                self._items[-1].append(block)
                yield len(lines), []
                for piece in block.layout.pieces:
                    block.parts.append([])
                    yield from self._read_piece(piece, block.parts[-1])

    def _read_piece(
        self, piece: str, parts: list[Sentence | str]
    ) -> Iterator[tuple[int, list[Sentence]]]:
        most = self._tokens_max
        stack = [piece]
        while stack:
            text = stack.pop()
            ids = self._codec.encode(text) if len(text) <= most * _CHARS_PER_TOKEN_MAX else None
            found = []
            if (ids is None or len(ids) > most) and (halves := segments.halve(text)):
                stack += reversed(halves)
            elif any(map(str.isalpha, text)) and (ids := ids or self._codec.encode(text)):
                found = [self._sentence(ids[i : i + most]) for i in range(0, len(ids), most)]
                parts += found
            else:
                parts.append(text)
            yield len(text), found

    def _sentence(self, ids: list[int]) -> Sentence:
        return Sentence(Row(self._pair.before + ids + self._pair.after, self._pair.prefix))

    def _assemble(self, blocks: list[_Block]) -> Translation:
        target = self._pair.target
        texts = []
        truncated = False
        for layout, pieces in blocks:
            translations = []
            for parts in pieces:
                truncated |= any(isinstance(part, Sentence) and part.truncated for part in parts)
                said = [self._text(part) for part in parts]
                translations.append(said[0] if len(said) == 1 else segments.glue(said, target))
            texts.append(layout.join(translations, target))
        return Translation("".join(texts), truncated)

    def _text(self, part: Sentence | str) -> str:
        if isinstance(part, str):
            return part
        assert part.output is not None
        return part.output


def _blocks(text: str) -> Iterator[str]:
    """Cut `text` into blocks. Cuts come after line breaks, which end a sentence anyway."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARS) + 1 or len(text)
        yield text[start:end]
        start = end
