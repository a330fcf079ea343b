"""The engine's scheduling, observed through fake executables that copy each source."""

from dataclasses import replace

import numpy as np
import pytest

from jaxformer.config import DecodeConfig
from jaxformer.errors import UserError
from jaxformer.inference import buckets, engine
from jaxformer.inference.requests import DecodeRequest
from tests.inference.fake_executables import BLOCK_SIZE
from tests.reference.inputs import make_random_sentences


def count_executables(compiled, name):
    return sum(key[0] == name for key in compiled)


@pytest.mark.parametrize("beam", [1, 5, 64])
@pytest.mark.parametrize("count", [0, 1, 2, 8, 9, 33, 700])
def test_generate_returns_every_request_in_input_order(copy_sources, count, beam):
    sources, progress = (
        make_random_sentences(np.random.default_rng(count).geometric(0.04, count)),
        [],
    )
    assert copy_sources(sources, progress.append, beam=beam) == sources
    assert sum(progress) == count


def test_progress_counts_requests_not_samples(copy_sources):
    progress = []
    copy_sources(make_random_sentences(range(1, 30)), progress.append, sample=True, n_best=4)
    assert sum(progress) == 29


@pytest.mark.parametrize("max_length", [None, 100])
def test_long_prefix_does_not_truncate_other_sources(make_engine, max_length):
    short, long = make_random_sentences([5, 25])
    requests = [DecodeRequest(short, prefix=[2] * 60), DecodeRequest(long)]
    results = make_engine().generate(requests, DecodeConfig(max_length=max_length))
    assert [best.tokens for (best,) in results] == [short, long]


def test_single_requests_of_500_lengths_use_few_buckets(copy_sources, compiled):
    for source in make_random_sentences(range(1, 501)):
        assert copy_sources([source]) == [source]
    assert count_executables(compiled, "refill_and_decode") <= 10
    assert len(compiled) <= 30


@pytest.mark.parametrize("beam", [1, 5])
def test_one_call_with_500_lengths_uses_few_buckets(copy_sources, compiled, beam):
    sources = make_random_sentences(range(1, 501))
    assert copy_sources(sources, beam=beam) == sources
    assert count_executables(compiled, "refill_and_decode") <= 12
    assert len(compiled) <= 50


def test_random_calls_use_bounded_number_of_buckets(copy_sources, compiled):
    rng = np.random.default_rng(0)
    for count in rng.integers(1, 150, 60):
        lengths = rng.geometric(1 / rng.integers(3, 100), count).clip(max=500)
        copy_sources([[2] * length for length in lengths])
    assert count_executables(compiled, "refill_and_decode") <= 30
    assert count_executables(compiled, "prefill") <= 30


def test_single_bucket_compiles_one_prefill_and_two_batch_sizes(make_engine, compiled):
    sources = make_random_sentences([*range(1, 60)] * 8)
    generate = make_engine(single_bucket=True).generate
    results = generate([*map(DecodeRequest, sources)], DecodeConfig())
    assert [best.tokens for (best,) in results] == sources
    assert count_executables(compiled, "prefill") == 1
    assert count_executables(compiled, "refill_and_decode") == 2


def test_single_bucket_ends_above_work_limit(make_engine, compiled, monkeypatch):
    requests = [*map(DecodeRequest, make_random_sentences([*range(1, 60)] * 2))]
    target_length = buckets.round_target_length(128, BLOCK_SIZE, buckets.CPU_SOURCE_LENGTHS)
    work = make_engine()._parameter_count * len(requests) * target_length
    limits = replace(buckets.get_batch_limits(0), single_bucket_work=1.5 * work)
    monkeypatch.setattr(engine, "get_batch_limits", lambda _: limits)
    generate = make_engine(single_bucket=True).generate
    generate(requests, DecodeConfig())
    assert count_executables(compiled, "prefill") == 1
    generate(requests, DecodeConfig())
    assert count_executables(compiled, "prefill") > 1


def test_generate_rejects_source_longer_than_block_size(copy_sources):
    with pytest.raises(UserError, match=r"513 source tokens .* block_size=512"):
        copy_sources([[2] * (BLOCK_SIZE + 1)])


def test_generate_rejects_min_length_of_block_size(copy_sources):
    with pytest.raises(UserError, match=r"min_length=512 .* block_size=512"):
        copy_sources([[2]], min_length=BLOCK_SIZE)
