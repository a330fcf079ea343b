"""`jaxformer.train`, stopped before its first validation.

It uses released names only, so that it also runs against a baseline checkout.
"""

import json
import re
import shutil
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jaxformer
from benchmarks.workers.timing import (
    StopTraining,
    ThroughputTimer,
    get_seconds_since_launch,
    wait_at_gate,
)
from benchmarks.workers.with_jaxformer import get_device_memory

COMPILE_EVENTS = {
    "/jax/core/compile/jaxpr_trace_duration": "tracing_seconds",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lowering_seconds",
    "/jax/core/compile/backend_compile_duration": "xla_seconds",
}


def measure_speed(
    task_directory: str, cycle_length: int, seconds: float, precision: str = "auto"
) -> dict[str, Any]:
    task = json.loads(Path(task_directory, "task.json").read_text())
    token_counts, timer = task["token_counts"], ThroughputTimer(cycle_length, seconds)
    startup_memory: dict[str, float] = {}

    def record_progress(progress: Any) -> None:
        if progress.step == 0:
            startup_memory.update(get_device_memory())
            wait_at_gate()
            return
        # If this checkout packs other rows than the task's, an epoch still has the same tokens.
        steps_per_epoch = round(progress.step / progress.epoch)
        if steps_per_epoch != task["steps_per_epoch"]:
            timer.result["has_other_rows"] = True
        scale = task["steps_per_epoch"] / steps_per_epoch
        timer.record_step(token_counts[progress.step - 1] * scale)
        if progress.step == min(len(token_counts), steps_per_epoch):
            raise StopTraining

    _train(Path(task_directory), record_progress, precision)
    if memory := get_device_memory():
        # JAX cannot reset the peak. It is that of the steps if it has risen since the start-up.
        key = "device_memory_gb"
        timer.result["peak_is_from_startup"] = memory[key] <= startup_memory[key]
    return timer.result | memory


def time_compilation(task_directory: str) -> dict[str, Any]:
    """Returns the times of the slowest function to compile, which is the training step."""
    import jax.monitoring

    durations: defaultdict[str, Counter] = defaultdict(Counter)
    result: dict[str, Any] = {}

    def record_event(event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        if event in COMPILE_EVENTS:
            # Tracing reports `step`, and the later phases `jit(step)`.
            durations[re.sub(r"^\w+\((.*)\)$", r"\1", fun_name)][COMPILE_EVENTS[event]] += seconds

    def stop_after_first_step(progress: Any) -> None:
        if progress.step:
            name = max(durations, key=lambda name: durations[name].total())
            result.update(durations[name], function=name, seconds=durations[name].total())
            result["seconds_to_first_step"] = get_seconds_since_launch()
            raise StopTraining

    jax.monitoring.register_event_duration_secs_listener(record_event)
    _train(Path(task_directory), stop_after_first_step)
    return {"compilation": result}


def _train(task_directory: Path, progress: Callable[[Any], None], precision: str = "auto") -> None:
    # tensorboardX imports PyTorch if it is installed, which would count as jaxformer's memory.
    sys.modules["torch"] = None  # type: ignore[assignment]
    jaxformer.tune_process()
    task = json.loads((task_directory / "task.json").read_text())
    overrides = [*task["overrides"], f"train.precision={precision}"]
    config = jaxformer.load_config(task["recipe"], overrides, task["data"])
    print(f"Training with {jaxformer.__file__}")
    # Each checkout keeps a token cache of its own, but never resumes.
    run_directory = task_directory / f"run-{zlib.crc32(jaxformer.__file__.encode()):08x}"
    shutil.rmtree(run_directory / "checkpoints", ignore_errors=True)
    with suppress(StopTraining):
        jaxformer.train(config, run_directory, devices=1, progress=progress)
