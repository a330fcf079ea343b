"""The one thread that calls the translators. It merges concurrent requests into batches."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from threading import Condition, Thread
from typing import Any, Self

Operation = Callable[[list[Any]], list[Any]]
"""Returns one result per item. Jobs whose operations compare equal can share a batch."""

MAX_SLICE_CHARACTERS = 4_000
"""What one job adds to a batch, which bounds how long a large job delays the others."""
MAX_BATCH_CHARACTERS = 16_000
_MAX_WAIT_SECONDS = 0.1
_MAX_WAIT_FRACTION = 0.25  # Of the previous batch's duration.


@dataclass(eq=False)
class _Job:
    operation: Operation
    items: Sequence[Any]
    sizes: Sequence[int]
    future: Future[list[Any]] = field(default_factory=Future)
    results: list[Any] = field(default_factory=list)

    def get_next_slice(self) -> tuple[Sequence[Any], int]:
        """Returns at least one unfinished item, and the total size of those returned."""
        start = len(self.results)
        end, size = start + 1, self.sizes[start]
        while end < len(self.items) and size + self.sizes[end] <= MAX_SLICE_CHARACTERS:
            end, size = end + 1, size + self.sizes[end]
        return self.items[start:end], size


_Batch = list[tuple[_Job, Sequence[Any]]]


class Batcher(AbstractContextManager["Batcher"]):
    """Runs jobs round-robin, one slice at a time. Its thread lives as long as the context."""

    def __init__(self) -> None:
        self._condition = Condition()
        self._queue: deque[_Job] = deque()
        self._is_closed = False
        self._expected_job_count, self._wait_deadline = 0, 0.0
        self._thread = Thread(target=self._process_queue, name="batcher", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()

    def submit_job(
        self, operation: Operation, items: Sequence[Any], sizes: Sequence[int]
    ) -> Future[list[Any]]:
        """Queues `items`, whose `sizes` are in characters. Cancelling the future drops the rest."""
        job = _Job(operation, items, sizes)
        if not items:
            job.future.set_result([])
            return job.future
        with self._condition:
            self._queue.append(job)
            if len(self._queue) == 1 or len(self._queue) >= self._expected_job_count:
                self._condition.notify()
        return job.future

    def _process_queue(self) -> None:
        while not self._is_closed:
            if batch := self._take_batch():
                self._process_batch(batch)
            del batch  # Otherwise an idle server would keep the last request's text.

    def _take_batch(self) -> _Batch:
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._is_closed)
            # Clients that just got an answer often send again at once. Waiting for them briefly
            # makes one full batch instead of two small ones that alternate.
            self._condition.wait_for(
                lambda: len(self._queue) >= self._expected_job_count or self._is_closed,
                timeout=max(0, self._wait_deadline - time.monotonic()),
            )
            jobs = [job for job in self._queue if not job.future.cancelled()]
            self._queue.clear()
            batch: _Batch = []
            batch_size = 0
            for job in jobs:
                if job.operation == jobs[0].operation and batch_size < MAX_BATCH_CHARACTERS:
                    items, size = job.get_next_slice()
                    batch.append((job, items))
                    batch_size += size
                else:
                    self._queue.append(job)
            return batch

    def _process_batch(self, batch: _Batch) -> None:
        start_time = time.monotonic()
        self._run_operation(batch)
        end_time = time.monotonic()
        with self._condition:
            self._expected_job_count = len(self._queue) + len(batch)
            wait_seconds = min(_MAX_WAIT_SECONDS, (end_time - start_time) * _MAX_WAIT_FRACTION)
            self._wait_deadline = end_time + wait_seconds
            for job, _ in batch:
                if len(job.results) == len(job.items):
                    with suppress(InvalidStateError):  # The client has disconnected.
                        job.future.set_result(job.results)
                elif not job.future.done():
                    self._queue.append(job)

    def _run_operation(self, batch: _Batch) -> None:
        """Appends to each job's results. Bisects a batch that fails, to find the job at fault."""
        first_job = batch[0][0]
        all_items = [item for _, items in batch for item in items]
        try:
            results = first_job.operation(all_items)
            if len(results) != len(all_items):
                raise RuntimeError(f"Got {len(results)} results for {len(all_items)} items.")
        except Exception as error:
            if len(batch) == 1:
                with suppress(InvalidStateError):
                    first_job.future.set_exception(error)
            else:
                self._run_operation(batch[: len(batch) // 2])
                self._run_operation(batch[len(batch) // 2 :])
            return
        start = 0
        for job, items in batch:
            job.results += results[start : start + len(items)]
            start += len(items)
