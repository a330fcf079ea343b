"""Packed token ids: the interface between the data pipeline and the model."""

from typing import Any, NamedTuple

from jaxtyping import Int


class Sentences(NamedTuple):
    """Rows that each hold one or more sentences, followed by padding."""

    tokens: Int[Any, "batch seq_len"]
    segments: Int[Any, "batch seq_len"]
    """Segment ids: 1 for a row's first sentence, 2 for its second, and so on; 0 for padding."""
    positions: Int[Any, "batch seq_len"]
    """Position ids, which restart from 0 in each sentence."""


class Batch(NamedTuple):
    """Sentence pairs. A source and a target with the same row and segment id form a pair."""

    source: Sentences
    target: Sentences
    """The decoder input: each sentence shifted right, with the start token and without EOS."""
    labels: Int[Any, "batch seq_len"]
    """The token to predict at each index of `target`."""
