"""Tunes each peer's settings, then measures all implementations in interleaved rounds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from benchmarks.process import BenchmarkError, Measurement, Process
from benchmarks.report import print_comparison, print_measurement
from benchmarks.results import BASELINE, JAXFORMER, ResultsWriter, Summary, format_error

MAX_SLOWDOWN = 1.25
"""A peer that is slower than the fastest peer by more than this runs in the first round only."""

Settings = dict[str, Any]


@dataclass(frozen=True)
class Implementation:
    name: str
    start: Callable[..., Process]
    """Takes `is_trial` (whether a short run suffices) and the settings."""
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values to try for each setting, the likeliest first."""
    inherits: Mapping[str, str] = field(default_factory=dict)
    """Setting -> `benchmark/implementation`, whose tuned value is reused if it has run."""
    is_optional: bool = False
    """Whether a failure is recorded as `unavailable`, and not as an error."""

    def get_default_settings(self) -> Settings:
        return {name: values[0] for name, values in self.choices.items()}


@dataclass(frozen=True)
class Benchmark:
    name: str
    kind: str
    description: str
    unit: str
    implementations: Sequence[Implementation]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    postprocess: Callable[[Measurement], Measurement] = dict
    """Converts a process's result to a measurement with a `value` in `unit`."""

    def get_speed(self, measurement: Measurement) -> float:
        return measurement["value"] if self.unit.endswith("/s") else 1 / measurement["value"]


class BenchmarkRunner:
    def __init__(self, writer: ResultsWriter, round_count: int = 1, tunes: bool = False) -> None:
        self.writer, self._round_count, self._tunes = writer, round_count, tunes
        self._settings: dict[str, Settings] = {}

    def run_benchmark(self, benchmark: Benchmark) -> None:
        """Records the summary after every measurement. A failed implementation is left out."""
        print(f"\n{benchmark.name}: {benchmark.description}", flush=True)
        active = list(benchmark.implementations)
        rounds: dict[str, list[Measurement]] = {each.name: [] for each in active}
        failures: dict[str, Summary] = {}
        for round_index in range(self._round_count):
            # The order alternates, so that a drift in the machine's speed favors neither side.
            for each in active[:: -1 if round_index % 2 else 1]:
                try:
                    if round_index == 0:
                        self._settings[f"{benchmark.name}/{each.name}"] = self._tune(
                            benchmark, each
                        )
                    settings = self._settings[f"{benchmark.name}/{each.name}"]
                    rounds[each.name].append(_measure(benchmark, each, settings, round_index))
                except BenchmarkError as error:
                    key = "unavailable" if each.is_optional else "error"
                    failures[each.name] = {key: format_error(error)}
                    active.remove(each)
                summary = self._record_summary(benchmark, rounds, failures)
            if round_index == 0:
                active = _drop_slow_peers(benchmark, active, rounds)
        print_comparison(summary)

    def _tune(self, benchmark: Benchmark, implementation: Implementation) -> Settings:
        """Varies one setting at a time, and keeps each change that helps."""
        sources = implementation.inherits.items()
        inherited = {
            name: self._settings[key][name] for name, key in sources if key in self._settings
        }
        best = implementation.get_default_settings() | inherited
        changes = [
            {name: value}
            for name, values in implementation.choices.items()
            for value in values[1:]
            if self._tunes and name not in inherited
        ]
        best_speed = 0.0
        for change in [{}, *changes] if changes else []:
            speed = benchmark.get_speed(_measure(benchmark, implementation, best | change))
            if speed > best_speed:
                best, best_speed = best | change, speed
        return best

    def _record_summary(
        self,
        benchmark: Benchmark,
        rounds: Mapping[str, Sequence[Measurement]],
        failures: Mapping[str, Summary],
    ) -> Summary:
        entries = {}
        for name in filter(rounds.get, rounds):
            entries[name] = _summarize_rounds(rounds[name])
            if settings := self._settings[f"{benchmark.name}/{name}"]:
                entries[name]["settings"] = settings
            pairs = zip(rounds[JAXFORMER], rounds[name], strict=False)
            ratios = [benchmark.get_speed(own) / benchmark.get_speed(other) for own, other in pairs]
            if ratios and name != JAXFORMER:
                entries[name]["ratio"] = {
                    "median": median(ratios),
                    "min": min(ratios),
                    "max": max(ratios),
                }
        name, kind = benchmark.name, benchmark.kind
        if rounds.keys() == {JAXFORMER, BASELINE}:  # It must not replace a comparison with peers.
            name, kind = f"{name} against the baseline", "baseline"
        summary = {"kind": kind, "description": benchmark.description, "unit": benchmark.unit}
        summary |= {**benchmark.metadata, "implementations": entries | dict(failures)}
        self.writer.record(name, summary)
        return summary


def _measure(
    benchmark: Benchmark,
    implementation: Implementation,
    settings: Settings,
    round_index: int | None = None,
) -> Measurement:
    """Without `round_index`, runs a tuning trial."""
    process = implementation.start(is_trial=round_index is None, **settings)
    measurement = benchmark.postprocess(process.wait())
    phase = "tuning" if round_index is None else f"round {round_index + 1}"
    print_measurement(f"{phase}: {implementation.name}", settings, measurement, benchmark.unit)
    return measurement


def _drop_slow_peers(
    benchmark: Benchmark,
    implementations: Sequence[Implementation],
    rounds: Mapping[str, Sequence[Measurement]],
) -> list[Implementation]:
    peers = {each.name for each in implementations} - {JAXFORMER, BASELINE}
    speeds = {name: benchmark.get_speed(rounds[name][0]) for name in peers}
    slow_peers = {name for name in peers if speeds[name] * MAX_SLOWDOWN < max(speeds.values())}
    return [each for each in implementations if each.name not in slow_peers]


def _summarize_rounds(measurements: Sequence[Measurement]) -> Summary:
    """Returns the median of each float, and the first value of any other field."""
    summary = {
        key: median(each[key] for each in measurements) if isinstance(value, float) else value
        for key, value in measurements[0].items()
    }
    return summary | {"round_count": len(measurements)}
