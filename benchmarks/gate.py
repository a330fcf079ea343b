"""Starts the workers of a benchmark concurrently; only their timed parts run in sequence."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from benchmarks.process import BenchmarkError, Process
from benchmarks.runner import Benchmark, Implementation

OUT_OF_MEMORY = re.compile(r"out of (device )?memory|device's memory|RESOURCE_EXHAUSTED", re.I)


def prestart_benchmark(benchmark: Benchmark, deadline: float) -> Benchmark:
    """Returns `benchmark` for one round, once all its workers have reached the gate or failed.

    The workers must come from a launcher with `uses_gate`. Those late for `deadline` are killed.
    """
    processes: list[Process] = []
    implementations = [
        replace(each, start=_prestart_worker(each, processes)) for each in benchmark.implementations
    ]
    for process in processes:
        process.wait_until_ready(deadline)
    return replace(benchmark, implementations=implementations)


def _prestart_worker(
    implementation: Implementation, processes: list[Process]
) -> Callable[..., Process]:
    outcome: Process | BenchmarkError
    try:
        outcome = implementation.start(is_trial=False, **implementation.get_default_settings())
        processes.append(outcome)
    except BenchmarkError as error:
        outcome = error

    def get_process(**arguments: Any) -> Process:
        if isinstance(outcome, BenchmarkError):
            raise outcome
        # The concurrent workers may have exhausted device memory. This one now starts alone.
        if not outcome.is_running and OUT_OF_MEMORY.search(outcome.read_log()):
            return implementation.start(**arguments)
        return outcome

    return get_process
