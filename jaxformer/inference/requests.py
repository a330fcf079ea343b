"""The engine's inputs and outputs, and the assignment of requests to buckets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxformer.config import DecodeConfig
from jaxformer.errors import UserError
from jaxformer.inference.buckets import (
    CPU_SOURCE_LENGTHS,
    EXTRA_TOKENS,
    round_source_length,
    round_target_length,
)


class DecodeRequest(NamedTuple):
    source: Sequence[int]
    """The source token ids, ending in EOS."""
    prefix: Sequence[int] = ()
    """The token ids that every hypothesis must start with."""
    seed: int = 0
    """Combined with `DecodeConfig.seed`, so that each request gets different samples."""


class Hypothesis(NamedTuple):
    tokens: list[int]
    """Without EOS."""
    log_prob: float
    """The model's log-probability of `tokens` and EOS. Constraints do not renormalize it."""
    score: float
    """`log_prob` with the length penalty applied."""
    capped: bool
    """Whether `tokens` reached `max_new_tokens`."""


class ScheduledRequest(NamedTuple):
    """One sample of a `DecodeRequest`, with the padded lengths of its bucket."""

    id: int
    request: DecodeRequest
    max_new_tokens: int
    rng_key: Sequence[int]
    source_length: int
    target_length: int


def schedule_requests(
    requests: Sequence[DecodeRequest],
    config: DecodeConfig,
    sample_count: int,
    block_size: int,
    buckets: tuple[int, ...] = CPU_SOURCE_LENGTHS,
) -> list[ScheduledRequest]:
    """Returns `sample_count` entries per request, longest first. Their ids follow input order."""
    check_min_length(config, block_size)
    scheduled: list[ScheduledRequest] = []
    for request in requests:
        source, prefix, seed = request
        if len(source) > block_size or len(prefix) >= block_size:
            raise UserError(
                f"A request with {len(source):,} source tokens and {len(prefix):,} prefix tokens "
                f"does not fit the model's block_size={block_size}."
            )
        max_new_tokens = config.max_length or 2 * (len(source) + len(prefix)) + EXTRA_TOKENS
        max_new_tokens = min(max(max_new_tokens, config.min_length, len(prefix)), block_size - 1)
        sizes = (
            round_source_length(len(source), buckets),
            round_target_length(max_new_tokens, block_size, buckets),
        )
        for sample in range(sample_count):
            key = [0, 0]
            if config.sample:
                key = np.random.SeedSequence((config.seed, seed, sample)).generate_state(2).tolist()
            scheduled.append(ScheduledRequest(len(scheduled), request, max_new_tokens, key, *sizes))
    scheduled.sort(key=lambda entry: (entry.target_length, len(entry.request.source)))
    # A long prefix can sort a short source after a longer one, but buckets must be monotonic.
    for index in range(1, len(scheduled)):
        if (length := scheduled[index - 1].source_length) > scheduled[index].source_length:
            scheduled[index] = scheduled[index]._replace(source_length=length)
    return scheduled[::-1]


def merge_buckets(requests: list[ScheduledRequest]) -> list[ScheduledRequest]:
    """Pads all `requests` to the largest bucket: slower to decode, but with fewer executables."""
    source = max((request.source_length for request in requests), default=0)
    target = max((request.target_length for request in requests), default=0)
    return [request._replace(source_length=source, target_length=target) for request in requests]


def check_min_length(config: DecodeConfig, block_size: int) -> None:
    """Raises `UserError` if `config.min_length` tokens and EOS do not fit in `block_size`."""
    if (length := config.min_length) >= block_size:
        raise UserError(f"min_length={length} must be below the model's block_size={block_size}.")
