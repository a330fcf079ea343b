"""Chooses the row lengths and assigns pairs to rows, so that little of a batch is padding.

This is two-dimensional bin packing: a row must hold both the sources and the targets of its pairs.
Shuffled pairs are split into groups of about half a row, and two groups that together fill a row
are merged. The rest are shuffled and split again. Unlike packing by sorted length, this keeps the
pairs of a row random, and each round is a few array operations.

`lengths` is always a [pair count, 2] array of source and target token counts.
"""

from itertools import product

import numpy as np

ACCELERATOR_ROW_ALIGNMENT = 64
"""The tile size of the attention kernels."""
DEFAULT_ROW_ALIGNMENT = 8
_SENTENCES_PER_ROW = 3  # Rows for fewer average sentences than this are hard to fill.
_ATTENTION_BREAK_EVEN = 800  # Roughly the row length at which attention costs as much as the rest.
_MATCH_WINDOW = 200_000  # Pairs matched at a time: enough candidates, in bounded memory.
_FIRST_FIT_WINDOW = 2048
_TOLERANCES = (1,) * 24 + (2,) * 12 + (3,) * 6 + (4,) * 6


def choose_row_lengths(
    lengths: np.ndarray, block_size: int, row_alignment: int = DEFAULT_ROW_ALIGNMENT
) -> tuple[int, int]:
    """Returns the source and target row lengths that minimize the estimated cost of an epoch.

    Args:
        lengths: [pair count, 2] token counts, none above `block_size`.
        block_size: The maximum sentence length.
        row_alignment: Both row lengths are multiples of this. Above the default it is a kernel's
            tile size, and neither length exceeds `block_size` rounded up to it.
    """
    if row_alignment < 1:
        raise ValueError(f"row_alignment={row_alignment} must be at least 1.")

    def round_up(length: float) -> int:
        return int(-(-length // row_alignment)) * row_alignment

    def estimate_cost(shape: tuple[int, ...]) -> float:
        rows_per_pair = max(mean[0] / shape[0], mean[1] / shape[1])
        # A target position costs more: it has cross attention and the output projection.
        return rows_per_pair * (shape[0] + 2 * shape[1]) * (1 + max(shape) / _ATTENTION_BREAK_EVEN)

    mean = lengths.mean(axis=0)
    minimum = np.maximum(lengths.max(axis=0), np.minimum(_SENTENCES_PER_ROW * mean, block_size))
    # Slack lets one side exceed block_size, to match the corpus's ratio between the sides.
    slack = block_size // 4 if row_alignment <= DEFAULT_ROW_ALIGNMENT else 0
    choices = (range(round_up(n), round_up(block_size) + slack + 1, row_alignment) for n in minimum)
    source_length, target_length = min(product(*choices), key=estimate_cost)
    return source_length, target_length


def assign_rows(lengths: np.ndarray, row_lengths: tuple[int, int]) -> np.ndarray:
    """Returns the row index of each pair. Rows are numbered from 0, and none is empty."""
    rng = np.random.default_rng(0)
    capacity = np.array(row_lengths)
    rows = np.empty(len(lengths), np.int64)
    row_count = 0
    for pending in _split_windows(rng.permutation(len(lengths)), _MATCH_WINDOW):
        for tolerance in _TOLERANCES:
            if len(pending) < 2:
                break
            window_rows = _match_half_rows(lengths[pending], capacity, tolerance)
            rows[pending] = row_count + window_rows
            row_count += window_rows.max() + 1
            pending = rng.permutation(pending[window_rows < 0])
        for remainder in _split_windows(pending, _FIRST_FIT_WINDOW):
            window_rows = _pack_first_fit(lengths[remainder], capacity)
            rows[remainder] = row_count + window_rows
            row_count += window_rows.max() + 1
    return rows


def _match_half_rows(lengths: np.ndarray, capacity: np.ndarray, tolerance: int) -> np.ndarray:
    """Returns a row index for each pair whose group has a complement, and -1 for the others."""
    # If one side fills up first, lower the target for the other, or only unbalanced rows match.
    totals = lengths.sum(axis=0)
    target_fill = np.rint(totals / (totals / capacity).max()).astype(np.int64)
    size = lengths.sum(axis=1)
    groups = (2 * np.cumsum(size) - size) // target_fill.sum()  # By each pair's midpoint.
    sums = np.stack([np.bincount(groups, side) for side in lengths.T], axis=1).astype(np.int64)
    # `required` rounds up and `available` rounds down, so groups with equal keys fit in one row.
    required, available = -(-sums[0::2] // tolerance), (target_fill - sums[1::2]) // tolerance
    radix = np.array([4 * int(capacity.sum()), 1])
    left, right = _join_keys(required @ radix, available @ radix)
    group_rows = np.full(len(sums), -1)
    group_rows[2 * left] = group_rows[2 * right + 1] = np.arange(len(left))
    return group_rows[groups]


def _join_keys(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns indices that match the nth occurrence of a key in `left` to its nth in `right`."""
    left_order, right_order = np.argsort(left, kind="stable"), np.argsort(right, kind="stable")
    left, right = left[left_order], right[right_order]
    occurrence = np.arange(len(left)) - np.searchsorted(left, left)
    partner = np.searchsorted(right, left) + occurrence
    is_matched = partner < np.searchsorted(right, left, side="right")
    return left_order[is_matched], right_order[partner[is_matched]]


def _pack_first_fit(lengths: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    """First-fit decreasing: assigns each pair, longest first, to the first row where it fits."""
    source_free, target_free = (np.full(len(lengths), side) for side in capacity)
    rows = np.empty(len(lengths), np.int64)
    for pair in np.argsort(-lengths.sum(axis=1), kind="stable"):
        source, target = lengths[pair]
        rows[pair] = row = np.argmax((source_free >= source) & (target_free >= target))
        source_free[row] -= source
        target_free[row] -= target
    return rows


def _split_windows(items: np.ndarray, max_size: int) -> list[np.ndarray]:
    return np.array_split(items, -(-len(items) // max_size)) if len(items) else []
