"""Packs tokenized sentence pairs into the fixed-shape arrays of a `Batch`."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from jaxformer.batch import Batch, Sentences
from jaxformer.data.bin_packing import assign_rows

TokenIds = Sequence[Sequence[int]]
BatchShape = tuple[int, int, int]
"""(batch size, source length, target length)."""


class RaggedArray(NamedTuple):
    """Variable-length sequences, concatenated."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_lists(cls, sequences: TokenIds) -> Self:
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32, lengths.sum()), lengths)


def pack_pairs(
    sources: TokenIds, targets: TokenIds, start_id: int, shape: BatchShape, share_rows: bool = True
) -> list[tuple[Batch, np.ndarray]]:
    """Packs sentence pairs into as many batches of one shape as they need, and at least one.

    Args:
        sources: The token ids of each source, ending in EOS.
        targets: The token ids of each target, ending in EOS.
        start_id: The decoder's start token.
        shape: (batch size, source length, target length) of every batch.
        share_rows: Whether to bin-pack several pairs into a row. If not, pair `i` gets row `i`.

    Returns:
        Each batch, with the indices of its pairs in the order of its rows and segments.

    Raises:
        ValueError: If the counts differ, or a sentence is longer than its row.
    """
    if len(sources) != len(targets):
        raise ValueError(f"len(sources)={len(sources)} differs from len(targets)={len(targets)}.")
    lengths = np.array([[*map(len, sources)], [*map(len, targets)]], np.int64).T
    if (lengths > shape[1:]).any():
        raise ValueError(f"Lengths of {lengths.max(axis=0).tolist()} do not fit shape={shape}.")
    rows = assign_rows(lengths, shape[1:]) if share_rows else np.arange(len(lengths))
    order = np.argsort(rows, kind="stable")
    boundaries = np.flatnonzero(np.diff(rows[order] // shape[0])) + 1
    batches = []
    for indices in np.split(order, boundaries):
        source, target = (
            RaggedArray.from_lists([side[i] for i in indices]) for side in (sources, targets)
        )
        batch = pack_batch(source, target, rows[indices] % shape[0], start_id, shape)
        batches.append((batch, indices))
    return batches


def pad_pairs(sources: TokenIds, targets: TokenIds, start_id: int, shape: BatchShape) -> Batch:
    """Builds one batch with one pair in each row, followed by rows of padding.

    Args:
        sources: The token ids of each source, as `encode_source` returns them.
        targets: The token ids of each target, as `encode_target` returns them.
        start_id: The decoder's start token.
        shape: (batch size, source length, target length).

    Returns:
        int32 arrays: [batch, source length] for the source, [batch, target length] for the rest.

    Raises:
        ValueError: If the counts differ, or the pairs do not fit `shape`.
    """
    if len(sources) > shape[0]:
        raise ValueError(f"{len(sources)} pairs do not fit shape={shape}.")
    return pack_pairs(sources, targets, start_id, shape, share_rows=False)[0][0]


def pack_batch(
    source: RaggedArray, target: RaggedArray, rows: np.ndarray, start_id: int, shape: BatchShape
) -> Batch:
    """Builds a batch with pair `i` in row `rows[i]`. `rows` must be sorted, and the pairs fit."""
    batch_size, source_length, target_length = shape
    labels = _pack_side(target, rows, batch_size, target_length)
    inputs = np.roll(labels.tokens, 1, axis=1)
    inputs[labels.positions == 0] = start_id
    inputs[labels.segments == 0] = 0
    packed_source = _pack_side(source, rows, batch_size, source_length)
    return Batch(packed_source, labels._replace(tokens=inputs), labels.tokens)


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates `range(start, start + length)` for each start and length."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def _pack_side(side: RaggedArray, rows: np.ndarray, batch_size: int, seq_len: int) -> Sentences:
    first_in_row = np.searchsorted(rows, rows)
    offsets = np.cumsum(side.lengths) - side.lengths
    starts = rows * seq_len + offsets - offsets[first_in_row]
    indices = concatenate_ranges(starts, side.lengths)
    tokens, segments, positions = arrays = np.zeros((3, batch_size * seq_len), np.int32)
    tokens[indices] = side.values
    segments[indices] = np.repeat(np.arange(len(rows)) - first_in_row + 1, side.lengths)
    positions[indices] = indices - np.repeat(starts, side.lengths)
    return Sentences(*arrays.reshape(3, batch_size, seq_len))
