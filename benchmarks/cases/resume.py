"""A training run that is killed and resumed must end exactly as an uninterrupted run does."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cases.context import Context
from benchmarks.launcher import Launcher
from benchmarks.process import BenchmarkError, Process
from benchmarks.results import Summary

OVERRIDES = [
    "model.n_layer=1",
    "model.n_embd=32",
    "model.ff_dim=64",
    "model.dropout=0.1",
    "train.average_decay=0.9",
    "train.epochs=1000",
    "train.patience=null",
    "train.log_every=7",
    "decode.max_length=8",
]


@dataclass(frozen=True)
class TrainingRun:
    launcher: Launcher
    name: str
    step_count: int
    checkpoint_interval: int

    @property
    def directory(self) -> Path:
        return self.launcher.temporary_directory / self.name

    def start(self) -> Process:
        command = [sys.executable, "-m", "jaxformer", "train", "--config", "demo", *OVERRIDES]
        command += [f"train.max_steps={self.step_count}"]
        command += [f"train.checkpoint_every={self.checkpoint_interval}", "--out", self.directory]
        return self.launcher.start_command(f"resume {self.name}", command)

    def get_latest_step(self) -> int:
        """Returns the step of the latest complete checkpoint, or 0."""
        names = (path.name for path in self.directory.glob("checkpoints/*"))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def list_partial_checkpoints(self) -> set[Path]:
        return set(self.directory.glob("checkpoints/*.orbax-checkpoint-tmp*"))

    def kill(self, process: Process) -> None:
        """Sends SIGKILL, and raises unless that leaves steps to resume."""
        if not process.is_running:
            process.wait()
        process.kill()
        if self.get_latest_step() >= self.step_count:
            raise BenchmarkError(f"The run reached step {self.step_count} before it was killed.")

    def compare_with(self, expected: "TrainingRun") -> Summary:
        directories = {"actual": self.directory, "expected": expected.directory}
        worker = "run_comparison.compare_runs"
        return self.launcher.run_worker(worker, step=self.step_count, **directories)["comparison"]


def check_resume(context: Context) -> Summary:
    schedule = (60, 20) if context.options.tiny else (600, 150)
    uninterrupted = TrainingRun(context.launcher, "uninterrupted", *schedule)
    killed = TrainingRun(context.launcher, "killed", *schedule)
    # In sequence, all three processes share cached executables. Autotuning could otherwise select
    # kernels that round differently.
    uninterrupted.start().wait()
    process = killed.start()
    process.wait_until(killed.get_latest_step)
    killed.kill(process)
    summary: Summary = {"resumed_step": killed.get_latest_step(), "step_count": killed.step_count}
    killed.start().wait()
    summary |= killed.compare_with(uninterrupted)
    if summary["differences"]:
        summary["error"] = f"The resumed run differs in: {', '.join(summary['differences'])}."
    return summary
