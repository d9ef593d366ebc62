"""Streams the text that transformers generates for a batch."""

from flambeau.handlers.batch_streamer import TextIteratorStreamerBatch

__all__ = ["TextIteratorStreamerBatch"]
