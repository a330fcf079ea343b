"""Starts commands and workers with a common environment, and kills those left at the end."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes.util import find_library
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from threading import Event, Lock
from typing import Any

from benchmarks.process import ROOT, BenchmarkError, Measurement, Process

TCMALLOC = find_library("tcmalloc_minimal") or find_library("tcmalloc")
TCMALLOC_CHOICES = [True, False] if TCMALLOC else [False]

_lock = Lock()


@dataclass(frozen=True)
class Launcher:
    """Copies made with `dataclasses.replace` share the list of processes."""

    work_directory: Path
    """Holds prepared corpora, exports, and both libraries' compilation caches."""
    log_directory: Path
    temporary_directory: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    timeout: float = math.inf
    deadline: float = math.inf
    uses_gate: bool = False
    """Whether a timed worker blocks after its start-up until `Process.wait` is called."""
    processes: list[Process] = field(default_factory=list)
    closed: Event = field(default_factory=Event)

    def start_command(
        self,
        label: str,
        command: Sequence[object],
        environment: Mapping[str, str] | None = None,
        exchange_directory: Path | None = None,
    ) -> Process:
        variables = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            "JAX_COMPILATION_CACHE_DIR": str(self.work_directory / "jax-cache"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.work_directory / "torch-cache"),
            **self.environment,
            **(environment or {}),
        }
        with _lock:
            if self.closed.is_set():
                raise BenchmarkError(f"Cannot start {label}: the launcher is closed.")
            log_name = re.sub(r"[^\w.]+", "-", f"{len(self.processes):03}-{label}.log")
            limits = self.timeout, self.deadline
            process = Process(
                command, variables, self.log_directory / log_name, *limits, exchange_directory
            )
            self.processes.append(process)
        return process

    def start_worker(
        self,
        function: str,
        *,
        label: str | None = None,
        python: str | Path = sys.executable,
        tcmalloc: bool = False,
        checkout: Path = ROOT,
        **arguments: Any,
    ) -> Process:
        """Calls `function` (`module.name` in `benchmarks.workers`) with `checkout`'s jaxformer."""
        directory = Path(mkdtemp(dir=self.temporary_directory))
        (directory / "arguments.json").write_text(json.dumps(arguments, default=str))
        environment = {"LD_PRELOAD": str(TCMALLOC)} if tcmalloc else {}
        if self.uses_gate:
            environment["BENCHMARK_READY_FILE"] = str(directory / "ready")
        command = [python, "-m", "benchmarks.workers", function, directory, checkout]
        return self.start_command(label or function, command, environment, directory)

    def run_worker(self, function: str, **arguments: Any) -> Measurement:
        return self.start_worker(function, **arguments).wait()

    def close(self) -> None:
        with _lock:
            self.closed.set()
        for process in self.processes:
            process.kill()


@contextmanager
def open_launcher(log_directory: Path, work_directory: Path | None = None) -> Iterator[Launcher]:
    """Without `work_directory`, all caches start empty and are deleted at the end."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:
        temporary_directory = Path(name).resolve()
        work_directory = work_directory or temporary_directory
        for directory in (log_directory, work_directory):
            directory.mkdir(parents=True, exist_ok=True)
        launcher = Launcher(work_directory.resolve(), log_directory.resolve(), temporary_directory)
        try:
            yield launcher
        finally:
            launcher.close()
