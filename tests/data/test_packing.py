import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxformer.data.bin_packing import assign_rows, choose_row_lengths
from jaxformer.data.packing import RaggedArray, pack_batch, pack_pairs, pad_pairs


def test_pack_batch_shifts_each_target_sentence():
    source = RaggedArray.from_lists([[11, 2], [12, 13, 2], [2]])
    target = RaggedArray.from_lists([[21, 22, 2], [23, 2], [24, 2]])
    batch = pack_batch(source, target, np.array([0, 0, 1]), start_id=9, shape=(2, 6, 5))
    assert batch.source.tokens.tolist() == [[11, 2, 12, 13, 2, 0], [2, 0, 0, 0, 0, 0]]
    assert batch.source.segments.tolist() == [[1, 1, 2, 2, 2, 0], [1, 0, 0, 0, 0, 0]]
    assert batch.source.positions.tolist() == [[0, 1, 0, 1, 2, 0], [0] * 6]
    assert batch.target.tokens.tolist() == [[9, 21, 22, 9, 23], [9, 24, 0, 0, 0]]
    assert batch.target.segments.tolist() == [[1, 1, 1, 2, 2], [1, 1, 0, 0, 0]]
    assert batch.labels.tolist() == [[21, 22, 2, 23, 2], [24, 2, 0, 0, 0]]
    assert {array.dtype.name for array in (*batch.source, *batch.target, batch.labels)} == {"int32"}


def test_pad_pairs_uses_one_row_per_pair():
    batch = pad_pairs([[5, 2], [2]], [[2], [6, 2]], 9, (3, 2, 3))
    assert batch.source.tokens.tolist() == [[5, 2], [2, 0], [0, 0]]
    assert batch.target.tokens.tolist() == [[9, 0, 0], [9, 6, 0], [0, 0, 0]]
    assert batch.target.segments.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 0]]
    assert pad_pairs([], [], 9, (1, 2, 2)).labels.tolist() == [[0, 0]]
    with pytest.raises(ValueError, match="do not fit"):
        pad_pairs([[5, 6, 2]], [[2]], 9, (3, 2, 3))


@pytest.mark.parametrize(("sources", "targets"), [([[2]] * 2, [[2]] * 2), ([[2]], [])])
def test_pad_pairs_rejects_wrong_pair_count(sources, targets):
    with pytest.raises(ValueError, match=r"do not fit shape|len\(targets\)=0"):
        pad_pairs(sources, targets, 9, (1, 2, 2))


def test_pack_pairs_returns_every_pair_once_with_its_index():
    sources = [[i] * (1 + i % 7) for i in range(1, 100)]
    targets = [[100 + i] * (1 + i % 5) for i in range(1, 100)]
    batches = pack_pairs(sources, targets, 0, (4, 16, 12))
    assert 1 < len(batches) < 10
    assert sorted(i for _, indices in batches for i in indices) == list(range(99))
    for batch, indices in batches:
        assert (batch.source.tokens.shape, batch.labels.shape) == ((4, 16), (4, 12))
        for tokens, side in ((batch.source.tokens, sources), (batch.labels, targets)):
            assert tokens[tokens > 0].tolist() == [token for i in indices for token in side[i]]


def compute_row_loads(lengths, block_size):
    row_lengths = choose_row_lengths(lengths, block_size)
    rows = assign_rows(lengths, row_lengths)
    return np.stack([np.bincount(rows, side) for side in lengths.T], axis=1), row_lengths, rows


@settings(derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([4, 9, 30, 128]))
def test_assign_rows_respects_row_lengths(data, block_size):
    length = st.integers(1, block_size)
    lengths = np.array(data.draw(st.lists(st.tuples(length, length), min_size=1, max_size=80)))
    load, row_lengths, _ = compute_row_loads(lengths, block_size)
    assert (load > 0).all() and (load <= row_lengths).all()
    assert row_lengths[0] % 8 == row_lengths[1] % 8 == 0


@pytest.mark.parametrize(("median", "ratio"), [(13, 1.0), (24, 1.1), (24, 0.8), (10, 1.5)])
def test_assign_rows_fills_rows_with_random_pairs(median, ratio):
    rng = np.random.default_rng(0)
    source = np.sort(rng.lognormal(np.log(median), 0.4, 20_000))
    lengths = np.ceil(np.stack([source, source * ratio * rng.lognormal(0, 0.15, 20_000)], axis=1))
    lengths = lengths[lengths.max(axis=1) <= 128].astype(int)
    load, row_lengths, rows = compute_row_loads(lengths, 128)
    assert (load <= row_lengths).all()
    assert (load.mean(axis=0) / row_lengths >= 0.95).all()
    assert np.mean(rows[1:] == rows[:-1]) < 0.01


def test_choose_row_lengths_shrinks_for_short_sentences():
    assert choose_row_lengths(np.array([[8, 8]] * 99 + [[37, 30]]), 128) == (40, 40)


@pytest.mark.parametrize(
    ("block_size", "row_alignment", "expected"),
    [(128, 8, (128, 160)), (128, 64, (128, 128)), (100, 64, (128, 128)), (256, 64, (256, 256))],
)
def test_choose_row_lengths_exceeds_block_size_only_at_default_alignment(
    block_size, row_alignment, expected
):
    lengths = np.array([[20, 30]] * 99 + [[block_size, block_size]])
    assert choose_row_lengths(lengths, block_size, row_alignment) == expected
