"""Continuous batching: queued requests replace finished ones, so that the batch stays full.

Requests are sorted longest first, so the buckets get shorter and wider until the queue is empty.
"""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxformer.batch import Sentences
from jaxformer.errors import UserError
from jaxformer.inference.buckets import BatchLimits, Bucket, round_batch_size
from jaxformer.inference.executables import Executables
from jaxformer.inference.requests import Hypothesis, ScheduledRequest
from jaxformer.runtime.devices import is_out_of_memory
from jaxformer.search.state import CACHE_OVERFLOW, FinishedHypotheses, RequestArrays

logger = logging.getLogger(__name__)


def decode_requests(
    executables: Executables, requests: list[ScheduledRequest], limits: BatchLimits
) -> Iterator[dict[int, list[Hypothesis]]]:
    """Decodes `requests`, and restarts the unfinished ones if the device runs out of memory.

    Args:
        executables: The compiled model and search, on one device.
        requests: The requests, longest first.
        limits: The limits on the batch. Running out of memory lowers its `max_batch_size`.

    Yields:
        The hypotheses of the requests that each scheduler step finishes, by request id. The list
        is empty for a request that overflowed the KV cache.
    """
    unfinished = {request.id: request for request in requests}
    scheduler = Scheduler(executables, requests, limits)
    while unfinished:
        bucket = scheduler.select_bucket()
        try:
            results = scheduler.step(bucket)
        except Exception as error:
            batch_size = max(bucket.batch_size, scheduler.bucket.batch_size)
            details = f"beam={executables.beam} and source_length={bucket.source_length}"
            batch_size = halve_batch_size(error, batch_size, details)
            limits.max_batch_size = min(limits.max_batch_size, batch_size)
            scheduler = Scheduler(executables, unfinished.values(), limits)
            continue
        for request_id in results:
            del unfinished[request_id]
        yield results


def halve_batch_size(error: Exception, batch_size: int, details: str) -> int:
    """Returns the batch size to retry with after `error`. `details` describes the other sizes.

    Raises:
        UserError: If `batch_size` is already 1.
        Exception: `error` itself, if it is not an out-of-memory error.
    """
    if not is_out_of_memory(error):
        raise error
    message = f"Out of device memory with batch_size={batch_size}, {details}."
    if batch_size == 1:
        raise UserError(f"{message} Reduce these, or choose a lower precision.") from error
    logger.warning(f"{message} Retrying with batch_size={batch_size // 2}.")
    return batch_size // 2


class Scheduler:
    """Owns one batch on one device, and tracks which request is in each row."""

    def __init__(
        self, executables: Executables, requests: Iterable[ScheduledRequest], limits: BatchLimits
    ) -> None:
        self.bucket = Bucket(0, 0, 0)
        self._executables, self._limits, self._queue = executables, limits, deque(requests)
        self._batch: Any = None
        self._sources: Any = None
        self._running: dict[int, ScheduledRequest] = {}
        """By row index."""
        self._small_size = limits.small_batch_size
        counts = {request.target_length: count for count, request in enumerate(self._queue, 1)}
        self._rare_lengths = {length for length in counts if counts[length] <= self._small_size}
        """The target lengths that at most `small_batch_size` requests reach or exceed."""

    def select_bucket(self) -> Bucket:
        """Returns the bucket for the running requests and the head of the queue."""
        if not self._queue:  # Only a much smaller batch is worth compiling for the last requests.
            shrink = len(self._running) <= self._small_size < self.bucket.batch_size
            return self.bucket._replace(batch_size=self._small_size) if shrink else self.bucket
        requests = [*self._running.values(), self._queue[0]]
        source_length = max(request.source_length for request in requests)
        target_length = max(request.target_length for request in requests)
        count = len(self._running) + len(self._queue)
        if target_length in self._rare_lengths:  # Else all rows would be padded to this length.
            count = min(count, self._small_size)
        batch_size = round_batch_size(count, target_length, self._executables.beam, self._limits)
        return Bucket(max(batch_size, self.bucket.batch_size), source_length, target_length)

    def step(self, bucket: Bucket) -> dict[int, list[Hypothesis]]:
        """Prefills and inserts the next requests. Returns the finished requests' results, by id."""
        new_requests, prefill_size = self._prefill_requests(bucket)
        if bucket != self.bucket:
            self._change_bucket(bucket)
        arrays = _make_request_arrays(new_requests, prefill_size, bucket.target_length)
        self._batch, (row_indices, finished, done) = self._executables.refill_and_decode(
            self._batch, self._sources, arrays, self._get_min_finished_rows()
        )
        results = {}
        for index, row in enumerate(row_indices.tolist()[: len(new_requests)]):
            if request := self._running.get(row):
                results[request.id] = _read_hypotheses(finished, index, request.max_new_tokens)
            self._running[row] = new_requests[index]
        for row in np.flatnonzero(done).tolist():
            if request := self._running.pop(row, None):
                index = prefill_size + row
                results[request.id] = _read_hypotheses(finished, index, request.max_new_tokens)
        return results

    def _prefill_requests(self, bucket: Bucket) -> tuple[list[ScheduledRequest], int]:
        """Dequeues requests into `_sources`. Returns them, and their count with padding rows."""
        prefill_size = min(bucket.batch_size, max(bucket.batch_size // 4, 32))
        requests = [self._queue.popleft() for _ in range(min(prefill_size, len(self._queue)))]
        if requests:
            self._sources = self._executables.prefill(_pad_sources(requests, prefill_size))
        return requests, prefill_size

    def _get_min_finished_rows(self) -> int:
        batch_size, _, target_length = self.bucket
        if self._queue:  # Requests of a rare length finish first, so that a wider batch can follow.
            return batch_size if target_length in self._rare_lengths else 0
        return batch_size - self._small_size if batch_size > self._small_size else batch_size

    def _change_bucket(self, bucket: Bucket) -> None:
        """Moves the running requests to the first rows of a new batch."""
        if self._running:
            free_rows = [-1] * (bucket.batch_size - len(self._running))
            rows = np.array([*self._running, *free_rows], np.int32)
            self._batch = self._executables.resize_batch(self._batch, rows, bucket)
        else:
            self._batch = self._executables.init_batch(self._sources, bucket)
        self.bucket, self._running = bucket, dict(enumerate(self._running.values()))


def _pad_sources(requests: list[ScheduledRequest], batch_size: int) -> Sentences:
    length = max(request.source_length for request in requests)
    tokens, segments, positions = np.zeros((3, batch_size, length), np.int32)
    positions[:] = np.arange(length)
    for row, source in enumerate(scheduled.request.source for scheduled in requests):
        tokens[row, : len(source)], segments[row, : len(source)] = source, 1
    return Sentences(tokens, segments, positions)


def _make_request_arrays(
    requests: list[ScheduledRequest], batch_size: int, seq_len: int
) -> RequestArrays:
    arrays = RequestArrays.zeros(batch_size, seq_len)
    for row, scheduled in enumerate(requests):
        arrays.max_new_tokens[row] = scheduled.max_new_tokens
        arrays.rng_key[row] = scheduled.rng_key
        if prefix := scheduled.request.prefix:
            arrays.prefix[row, : len(prefix)], arrays.prefix_length[row] = prefix, len(prefix)
    return arrays


def _read_hypotheses(finished: FinishedHypotheses, row: int, max_length: int) -> list[Hypothesis]:
    tokens = finished.tokens[row]
    columns = (x[row].tolist() for x in (finished.lengths, finished.log_probs, finished.scores))
    return [
        Hypothesis(tokens[rank, :length].tolist(), log_prob, score, capped=length >= max_length)
        for rank, (length, log_prob, score) in enumerate(zip(*columns, strict=True))
        if length != CACHE_OVERFLOW and (rank == 0 or score > -np.inf)
    ]
