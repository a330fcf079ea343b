"""Timing that all libraries share. Eole's environment imports it too, so it needs no packages."""

import os
import sys
import time
from pathlib import Path
from typing import Any


def get_seconds_since_launch() -> float:
    return time.time() - float(os.environ["BENCHMARK_START_TIME"])


def has_gate() -> bool:
    return "BENCHMARK_READY_FILE" in os.environ


def wait_at_gate() -> None:
    """If the launcher uses a gate, signals readiness and blocks until this worker may run."""
    if has_gate():
        print(f"Ready after {get_seconds_since_launch():.0f} s.")
        Path(os.environ["BENCHMARK_READY_FILE"]).touch()
        if not sys.stdin.readline():
            raise RuntimeError("The parent process exited before it opened the gate.")


class StopTraining(BaseException):
    """Exits a library's training loop, bypassing its exception handlers."""


class ThroughputTimer:
    """Skips `cycle_length` warm-up steps, then times whole cycles until `seconds` have passed."""

    def __init__(self, cycle_length: int, seconds: float) -> None:
        self._cycle_length, self._seconds = cycle_length, seconds
        self._step_count = self._token_count = 0
        self._start_time = 0.0
        self.result: dict[str, Any] = {}

    def record_step(self, token_count: float) -> None:
        """Call after each step, with its non-padding target tokens. Raises `StopTraining`."""
        self._step_count += 1
        if self._step_count == 1:
            self.result["startup_seconds"] = get_seconds_since_launch()
        if self._step_count <= self._cycle_length:
            self._start_time = time.perf_counter()
            return
        self._token_count += token_count
        if self._step_count % self._cycle_length == 0:
            elapsed = time.perf_counter() - self._start_time
            self.result["value"] = self._token_count / elapsed
            if elapsed >= self._seconds:
                raise StopTraining
