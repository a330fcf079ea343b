"""The options, launcher and runner that every case receives."""

import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from benchmarks.launcher import Launcher
from benchmarks.process import CORE_COUNT, ROOT, Process
from benchmarks.results import BASELINE, JAXFORMER, ResultsWriter, Summary, format_error
from benchmarks.runner import BenchmarkRunner, Implementation

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    options: Namespace
    launcher: Launcher
    runner: BenchmarkRunner
    environment: Summary
    """The result of the worker `device.describe_environment`."""
    start_time: float = field(default_factory=time.monotonic)

    @property
    def device(self) -> str:
        """The device's name in PyTorch and CTranslate2."""
        return "cuda" if self.environment["platform"] == "gpu" else "cpu"

    def with_launcher(self, **changes: Any) -> Self:
        return replace(self, launcher=replace(self.launcher, **changes))

    def make_implementations(
        self,
        start_checkout: Callable[[Path], Callable[..., Process]],
        peers: Mapping[str, Implementation],
    ) -> list[Implementation]:
        """Returns jaxformer, the baseline if any, and the `peers` that --peers selects.

        A key of `peers` is a value of --peers, optionally followed by a space and a variant.
        """
        checkouts = {JAXFORMER: ROOT, BASELINE: getattr(self.options, "baseline", None)}
        own = [
            Implementation(name, start_checkout(path)) for name, path in checkouts.items() if path
        ]
        return own + [peer for key, peer in peers.items() if key.split()[0] in self.options.peers]

    def run_stage(self, name: str, kind: str, function: Callable[[], T]) -> T | None:
        """Calls `function`. A failure is added to the summary `name`, and does not propagate."""
        writer = self.runner.writer
        try:
            result = function()
        except Exception as error:
            summary = writer.summaries.get(name, {"kind": kind})
            writer.record(name, summary | {"error": format_error(error)})
            result = None
        status = "failed" if "error" in writer.summaries.get(name, {}) else "done"
        print(
            f"[{time.monotonic() - self.start_time:4.0f} s] {name}: {status}\n", end="", flush=True
        )
        return result

    def run_check(self, name: str, function: Callable[[], Summary]) -> None:
        record = self.runner.writer.record
        self.run_stage(name, "check", lambda: record(name, {"kind": "check", **function()}))


def create_context(
    options: Namespace, launcher: Launcher, round_count: int = 1, tunes: bool = False
) -> Context:
    result = launcher.run_worker("device.describe_environment")["environment"]
    environment = result | {"core_count": CORE_COUNT}
    machine = environment["device"]
    machine += f", {CORE_COUNT} cores" if environment["platform"] == "cpu" else ""
    machine += " (tiny mode)" if options.tiny else ""
    writer = ResultsWriter(options.out, options.machine or machine)
    writer.record("environment", {"kind": "environment", **environment})
    return Context(options, launcher, BenchmarkRunner(writer, round_count, tunes), environment)
