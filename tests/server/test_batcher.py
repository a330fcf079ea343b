from concurrent.futures import wait

import pytest

from jaxformer.server.batcher import MAX_BATCH_CHARACTERS, MAX_SLICE_CHARACTERS, Batcher
from tests.server.fakes import TIMEOUT_SECONDS


class RecordingOperation:
    def __init__(self, batches=None):
        self.batches = [] if batches is None else batches

    def __call__(self, items):
        self.batches.append(items)
        return [1 / item for item in items]


def run_jobs(batcher, futures):
    """The jobs were queued before the thread starts, so the batches are deterministic."""
    with batcher:
        assert not wait(futures, TIMEOUT_SECONDS).not_done


def test_batcher_groups_jobs_by_operation():
    batcher, batches = Batcher(), []
    first, second = RecordingOperation(batches), RecordingOperation(batches)
    jobs = (first, [1, 2]), (second, [4]), (first, [5]), (first, [])
    futures = [batcher.submit_job(operation, items, [1] * len(items)) for operation, items in jobs]
    run_jobs(batcher, futures)
    assert batches == [[1, 2, 5], [4]]
    assert [future.result() for future in futures] == [[1, 0.5], [0.25], [0.2], []]


def test_batcher_fails_only_the_job_at_fault():
    batcher, operation = Batcher(), RecordingOperation()
    futures = [batcher.submit_job(operation, [item], [1]) for item in (1, 2, 0, 4, 5)]
    run_jobs(batcher, futures)
    with pytest.raises(ZeroDivisionError):
        futures.pop(2).result()
    assert [future.result() for future in futures] == [[1], [0.5], [0.25], [0.2]]


def test_batcher_runs_a_small_job_between_slices_of_a_large_one():
    batcher, batches = Batcher(), []
    sizes = [MAX_SLICE_CHARACTERS // 2] * 3 + [MAX_SLICE_CHARACTERS * 2]
    large = batcher.submit_job(RecordingOperation(batches), [1, 2, 4, 5], sizes)
    run_jobs(batcher, [large, batcher.submit_job(RecordingOperation(batches), [10], [1])])
    assert batches == [[1, 2], [10], [4], [5]]
    assert large.result() == [1, 0.5, 0.25, 0.2]


def test_batcher_waits_for_the_clients_of_the_previous_batch(monkeypatch):
    monkeypatch.setattr("jaxformer.server.batcher._MAX_WAIT_SECONDS", TIMEOUT_SECONDS)
    monkeypatch.setattr("jaxformer.server.batcher._MAX_WAIT_FRACTION", 1e12)
    batcher, operation = Batcher(), RecordingOperation()
    futures = [batcher.submit_job(operation, [item], [1]) for item in (1, 2)]
    with batcher:
        wait(futures, TIMEOUT_SECONDS)
        assert wait([batcher.submit_job(operation, [3], [1])], 0.05).not_done
        batcher.submit_job(operation, [4], [1]).result(TIMEOUT_SECONDS / 2)
    assert operation.batches == [[1, 2], [3, 4]]


def test_batcher_limits_the_batch_size():
    batcher, operation = Batcher(), RecordingOperation()
    sizes = [MAX_BATCH_CHARACTERS // 2]
    run_jobs(batcher, [batcher.submit_job(operation, [item], sizes) for item in (1, 2, 3)])
    assert operation.batches == [[1, 2], [3]]


def test_batcher_drops_the_rest_of_a_cancelled_job():
    batcher, batches = Batcher(), []

    def cancel_job(items):
        batches.append(items)
        cancelled.cancel()
        return items

    sizes = [MAX_SLICE_CHARACTERS] * 2
    cancelled = batcher.submit_job(cancel_job, [1, 2], sizes)
    run_jobs(batcher, [batcher.submit_job(RecordingOperation(batches), [3, 4], sizes)])
    assert batches == [[1], [3], [4]]
