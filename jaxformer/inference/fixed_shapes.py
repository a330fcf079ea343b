"""Continuous batching within a few fixed shapes, which a server compiles before its first request.

The prefill packs several sources into one row, so one executable serves all their lengths with
little padding. A request that overflows a shape's KV cache is decoded again in the next shape.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxformer.batch import Sentences
from jaxformer.errors import UserError
from jaxformer.inference.buckets import BatchLimits, Bucket
from jaxformer.inference.executables import Executables
from jaxformer.inference.requests import Hypothesis, ScheduledRequest
from jaxformer.inference.scheduler import Scheduler
from jaxformer.runtime.devices import is_out_of_memory

GREEDY_SOURCE_LENGTHS = (64, 128)
BEAM_SOURCE_LENGTHS = (128,)
MAX_HYPOTHESES = 32
PREFILL_TOKENS_PER_HYPOTHESIS = 16


class FixedShape(NamedTuple):
    bucket: Bucket
    slot_count: int
    """The KV cache slots of each row. They limit a translation; `bucket.target_length` does not."""
    prefill_length: int


def get_fixed_shapes(beam: int, block_size: int, limits: BatchLimits) -> list[FixedShape]:
    """Returns the shapes by ascending length. The last holds any request, and cannot overflow."""
    # The longest translation sets a call's step count. Meanwhile each other row decodes about two
    # sentences, so a batch of half the requests needs few more steps than a batch of all.
    hypothesis_count = min(limits.small_batch_size, MAX_HYPOTHESES)
    lengths = GREEDY_SOURCE_LENGTHS if beam == 1 else BEAM_SOURCE_LENGTHS
    shapes = []
    for length in [*(length for length in lengths if length < block_size), block_size]:
        is_rare = length > lengths[-1]
        batch_size = max(hypothesis_count // beam // (8 if is_rare else 1), 1)
        slot_count: float = beam * block_size
        if length < block_size:  # The hypotheses of a beam share most of their slots.
            slot_count = min(slot_count, 1.5 * length * beam**0.5)
        prefill_length = max(length, PREFILL_TOKENS_PER_HYPOTHESIS * hypothesis_count)
        bucket = Bucket(batch_size, length, block_size)
        shapes.append(FixedShape(bucket, math.ceil(slot_count / 8) * 8, prefill_length))
    return shapes


def decode_in_fixed_shapes(
    executables: dict[FixedShape, Executables],
    requests: list[ScheduledRequest],
    limits: BatchLimits,
) -> Iterator[dict[int, list[Hypothesis]]]:
    """Yields the hypotheses of the requests that each scheduler step finishes, by request id.

    `executables` has an entry for each shape, by ascending length.

    Raises:
        UserError: If the device runs out of memory, since a smaller batch has no executable.
    """
    shapes, unfinished = list(executables), {request.id: request for request in requests}

    def select_requests(shape: FixedShape) -> list[ScheduledRequest]:
        length = shape.bucket.source_length
        return [entry for entry in unfinished.values() if len(entry.request.source) <= length]

    for shape, next_shape in zip(shapes, [*shapes[1:], shapes[-1]], strict=True):
        selected, (batch_size, source_length, _) = select_requests(shape), shape.bucket
        # A few short requests fill the rows that would be idle beside the longer ones.
        is_few = len(selected) <= 4 * batch_size and next_shape.bucket.batch_size == batch_size
        if is_few and len(select_requests(next_shape)) > len(selected):
            continue
        scheduler = FixedShapeScheduler(executables[shape], selected, limits, shape)
        while scheduler.has_requests():
            try:
                results = scheduler.step(shape.bucket)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                raise UserError(
                    f"Out of device memory with the precompiled batch_size={batch_size} and "
                    f"source_length={source_length}. Reduce beam, or choose a lower precision."
                ) from error
            results = {id_: hypotheses for id_, hypotheses in results.items() if hypotheses}
            for request_id in results:
                del unfinished[request_id]
            yield results


class FixedShapeScheduler(Scheduler):
    """A scheduler whose batch never changes its bucket."""

    def __init__(
        self,
        executables: Executables,
        requests: list[ScheduledRequest],
        limits: BatchLimits,
        shape: FixedShape,
    ) -> None:
        super().__init__(executables, requests, limits)
        self._prefill_length = shape.prefill_length

    def has_requests(self) -> bool:
        return bool(self._queue or self._running)

    def _prefill_requests(self, bucket: Bucket) -> tuple[list[ScheduledRequest], int]:
        requests: list[ScheduledRequest] = []
        tokens, segments, positions = np.zeros((3, 1, self._prefill_length), np.int32)
        spans, start = np.zeros((bucket.batch_size, 2), np.int32), 0
        while self._queue and len(requests) < bucket.batch_size:
            source = self._queue[0].request.source
            if (end := start + len(source)) > self._prefill_length:
                break
            spans[len(requests)] = start, end
            requests.append(self._queue.popleft())
            tokens[0, start:end], segments[0, start:end] = source, len(requests)
            positions[0, start:end], start = np.arange(len(source)), end
        packed = self._executables.prefill(Sentences(tokens, segments, positions))
        self._sources = self._executables.unpack_sources(packed, spans, bucket.source_length)
        return requests, bucket.batch_size

    def _get_min_finished_rows(self) -> int:
        return 0 if self._queue else self.bucket.batch_size
