"""Rounds batch sizes and lengths to a few buckets, since each bucket needs its own executables."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from jaxformer.runtime.devices import is_cpu

CPU_SOURCE_LENGTHS = (16, 24, 32, 48, 64, 96)
EXTRA_TOKENS = 10
"""The default `max_new_tokens` is twice the source length plus this."""


class Bucket(NamedTuple):
    batch_size: int
    source_length: int
    target_length: int


@dataclass
class BatchLimits:
    """The limits on the batch of one stream."""

    max_hypotheses: int
    max_tokens: int
    """Hypotheses times target length, which bounds the KV cache."""
    single_bucket_work: float
    """Parameters × hypotheses × target length, up to which padding costs less than compiling."""
    source_lengths: tuple[int, ...] = CPU_SOURCE_LENGTHS
    """The source length buckets. Longer sources are rounded up to a power of two."""
    small_batch_size: int = 8
    """The batch size for a few requests, and for the last requests of a larger batch."""
    max_batch_size: int = 2**31
    """Lowered when the device runs out of memory."""


def get_batch_limits(parameter_count: int) -> BatchLimits:
    if not is_cpu():  # A bucket takes seconds to compile, and 128 rows decode as fast as 8.
        return BatchLimits(2048, 2**18, 1e15, source_lengths=(32,), small_batch_size=128)
    # A larger batch amortizes reading the weights from memory, which a small model does not need.
    max_hypotheses = 64 if parameter_count <= 10_000_000 else 128
    return BatchLimits(max_hypotheses, max_tokens=12288, single_bucket_work=3e12)


@cache
def round_source_length(length: int, buckets: tuple[int, ...]) -> int:
    return next((size for size in buckets if size >= length), 1 << (length - 1).bit_length())


@cache
def round_target_length(max_new_tokens: int, block_size: int, buckets: tuple[int, ...]) -> int:
    """Returns a length that holds `max_new_tokens` and EOS. There is one per source bucket."""
    source_length = round_source_length((max_new_tokens - EXTRA_TOKENS + 1) // 2, buckets)
    return min(2 * source_length + EXTRA_TOKENS + 1, block_size)


def round_batch_size(request_count: int, target_length: int, beam: int, limits: BatchLimits) -> int:
    """Returns 1, `limits.small_batch_size`, or the largest batch size within `limits`."""
    if request_count == 1:
        return 1
    # A beam shares its row's cache, so it gets more hypotheses than greedy search, in fewer rows.
    size = int(min(limits.max_hypotheses, limits.max_tokens / target_length) / beam**0.5)
    size = max(size // 8 * 8, min(size, 8), 1)
    size = min(size, limits.max_batch_size)
    is_small = request_count <= max(limits.small_batch_size, size // 2)
    return min(limits.small_batch_size, size) if is_small else size
