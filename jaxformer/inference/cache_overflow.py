"""Beam search with an undersized KV cache, and a retry for the requests that overflow it.

Hypotheses share most of their tokens, and most end long before `max_new_tokens`, so a row seldom
needs all `beam * target_length` slots. A smaller cache makes each decoding step faster.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from jaxformer.inference.buckets import EXTRA_TOKENS
from jaxformer.inference.requests import Hypothesis, ScheduledRequest, merge_buckets

CacheCapacity = float | None
"""A row's KV cache slots per target position, or None for a cache that cannot overflow."""


def get_cache_capacities(beam: int) -> list[CacheCapacity]:
    """Returns the capacities to try, in order. The last is None."""
    typical = 0.79 * beam**0.45
    return [*(capacity for capacity in (typical, 1.5 * typical) if capacity < beam), None]


def count_cache_slots(target_length: int, beam: int, capacity: CacheCapacity) -> int:
    """Returns the number of slots in each row of the KV cache, a multiple of 8."""
    typical_length = target_length - EXTRA_TOKENS - 1
    slots = target_length * beam if capacity is None else max(typical_length * capacity, beam)
    return math.ceil(slots / 8) * 8


def retry_cache_overflows(
    decode: Callable[..., Iterator[dict[int, list[Hypothesis]]]],
    requests: list[ScheduledRequest],
    capacities: Sequence[CacheCapacity],
    small_batch_size: int,
) -> Iterator[dict[int, list[Hypothesis]]]:
    """Calls `decode(requests, capacity)`, then again for the requests that got no hypotheses."""
    for capacity in capacities:
        overflowed_ids = set()
        for results in decode(requests, capacity):
            overflowed_ids |= {id_ for id_, hypotheses in results.items() if not hypotheses}
            yield {id_: hypotheses for id_, hypotheses in results.items() if hypotheses}
        requests = [request for request in requests if request.id in overflowed_ids]
        requests = merge_buckets(requests) if len(requests) <= small_batch_size else requests
