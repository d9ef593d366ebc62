"""Turn the tokens that transformers generates for a batch into text, step by step."""

from __future__ import annotations

from typing import Any


class TextIteratorStreamerBatch:
    """Pass it to `generate` as `streamer`, and iterate over it in another thread.

    Each step gives one `{"text": ...}` per row.
    """

    def __init__(
        self,
        tokenizer: Any,
        batch_size: int,
        skip_prompt: bool = False,
        timeout: float | None = None,
        **decode_kwargs: Any,
    ) -> None:
        from transformers import TextIteratorStreamer

        self.batch_size = batch_size
        self.streamers: list[Any] = [
            TextIteratorStreamer(tokenizer, skip_prompt, timeout, **decode_kwargs)
            for _ in range(batch_size)
        ]

    def put(self, value: Any) -> None:
        """Take the prompts, or one step's tokens."""
        if len(value) != self.batch_size:
            raise ValueError(f"the streamer has {self.batch_size} rows, but got {len(value)}")
        for row, streamer in enumerate(self.streamers):
            streamer.put(value[row : row + 1])

    def end(self) -> None:
        for streamer in self.streamers:
            streamer.end()

    def __iter__(self) -> TextIteratorStreamerBatch:
        return self

    def __next__(self) -> list[dict[str, str]]:
        return [{"text": next(streamer)} for streamer in self.streamers]
