"""A child process with a log file, a timeout, and its wall time and peak memory."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CORE_COUNT = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
LOG_TAIL_LENGTH = 1500

Measurement = dict[str, Any]


class BenchmarkError(Exception):
    """A process failed or timed out, or an input is unusable."""


class Process:
    """Starts `command` in a process group of its own, so that a kill reaches its children too.

    Args:
        timeout: The maximum duration of each wait, in seconds.
        deadline: The `time.monotonic()` at which every wait ends.
        exchange_directory: Where a worker writes `result.json`, and `ready` at the gate.
    """

    def __init__(
        self,
        command: Sequence[object],
        environment: Mapping[str, str],
        log_path: Path,
        timeout: float,
        deadline: float,
        exchange_directory: Path | None = None,
    ) -> None:
        self._log_path, self._exchange_directory = log_path, exchange_directory
        self._timeout, self._deadline = timeout, deadline
        self._has_timed_out = False
        self._start_time, self._start_cpu_seconds = time.time(), _get_busy_cpu_seconds()
        with log_path.open("wb") as log:
            self._popen = subprocess.Popen(
                [str(argument) for argument in command],
                bufsize=0,
                cwd=ROOT,
                env={**environment, "BENCHMARK_START_TIME": str(self._start_time)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self._reaper = Thread(target=self._reap, daemon=True)
        self._reaper.start()

    @property
    def is_running(self) -> bool:
        return self._reaper.is_alive()

    def read_log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def interrupt(self) -> None:
        if self.is_running:
            with suppress(ProcessLookupError):
                os.kill(self._popen.pid, signal.SIGINT)

    def kill(self) -> None:
        if self.is_running:
            self._kill_group()
            self._reaper.join()

    def wait_until(self, condition: Callable[[], object], interval: float = 0.002) -> bool:
        """Returns whether `condition` became true before the exit. Kills on a timeout."""
        deadline = min(self._deadline, time.monotonic() + self._timeout)
        self._poll(condition, interval, deadline)
        return self.is_running

    def wait_until_ready(self, deadline: float) -> None:
        """Waits until the worker has reached the gate or exited, and kills it at `deadline`."""
        self._poll(self._has_reached_gate, 0.1, deadline)

    def wait(self) -> Measurement:
        """Opens the gate and waits for the exit. Raises `BenchmarkError` on any failure."""
        assert self._popen.stdin
        with suppress(BrokenPipeError), self._popen.stdin as gate:
            gate.write(b"\n")
        self.wait_until(lambda: False, interval=0.25)
        if self._popen.returncode:
            cause = "timed out" if self._has_timed_out else f"exit code {self._popen.returncode}"
            tail = self.read_log()[-LOG_TAIL_LENGTH:].strip()
            raise BenchmarkError(f"{self._log_path.name}: {cause}\n{tail}")
        if self._exchange_directory is None:
            return self._usage
        result = json.loads((self._exchange_directory / "result.json").read_text())
        if self._has_reached_gate():  # Its start-up competed with other processes.
            result.pop("startup_seconds", None)
            return result
        return self._usage | result

    def _poll(self, condition: Callable[[], object], interval: float, deadline: float) -> None:
        while self.is_running and not condition():
            if time.monotonic() > deadline:
                self._has_timed_out = True
                self.kill()
            self._reaper.join(interval)

    def _has_reached_gate(self) -> bool:
        return bool(self._exchange_directory and (self._exchange_directory / "ready").exists())

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)

    def _reap(self) -> None:
        # A child's peak memory is at least its parent's size, so this process must stay small.
        _, status, usage = os.wait4(self._popen.pid, 0)
        seconds = time.time() - self._start_time
        self._popen.returncode = os.waitstatus_to_exitcode(status)
        self._kill_group()
        busy_seconds = _get_busy_cpu_seconds() - self._start_cpu_seconds
        self._usage = {
            "wall_seconds": seconds,
            "host_memory_gb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
            "background_cores": max(0, busy_seconds - usage.ru_utime - usage.ru_stime) / seconds,
        }


def _get_busy_cpu_seconds() -> float:
    """Returns the CPU time of all processes on this process's cores, or 0 without /proc/stat."""
    if not (path := Path("/proc/stat")).exists():
        return 0
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = [row for row in map(str.split, path.read_text().splitlines()) if row and row[0] in names]
    return sum(int(ticks) for row in rows for ticks in row[1:4]) / os.sysconf("SC_CLK_TCK")
