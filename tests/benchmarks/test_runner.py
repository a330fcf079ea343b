from types import SimpleNamespace

import pytest

from benchmarks.process import BenchmarkError
from benchmarks.results import ResultsWriter, read_results
from benchmarks.runner import Benchmark, BenchmarkRunner, Implementation


class Harness:
    """Runs implementations whose processes report scripted values, and records their starts."""

    def __init__(self, path):
        self.writer, self.calls = ResultsWriter(path, "cpu"), []

    def make_implementation(self, name, values, choices=None, **fields):
        values = list(values)

        def start(is_trial, batch_size=1):
            self.calls.append((name, "trial" if is_trial else batch_size))
            if not values:
                raise BenchmarkError("crashed")
            value = values[0] if is_trial else values.pop(0)
            return SimpleNamespace(wait=lambda: {"value": value / batch_size})

        return Implementation(name, start, choices or {}, **fields)

    def run_benchmark(self, implementations, unit="s", round_count=1, tunes=False):
        runner = BenchmarkRunner(self.writer, round_count, tunes)
        runner.run_benchmark(Benchmark("case", "translation", "a file", unit, implementations))
        return runner

    def read_entries(self, name="case"):
        return read_results(self.writer.path)["cpu"][name]["implementations"]


@pytest.fixture
def harness(tmp_path):
    return Harness(tmp_path / "results.json")


@pytest.mark.parametrize(("unit", "expected"), [("s", (1, 2, 4)), ("tokens/s", (0.25, 0.5, 1))])
def test_ratio_is_the_median_of_paired_rounds(harness, unit, expected):
    # The ratio of the two medians is 2.5.
    make = harness.make_implementation
    harness.run_benchmark([make("jaxformer", [1, 2, 5]), make("peer", [2, 8, 5])], unit, 3)
    ratio = harness.read_entries()["peer"]["ratio"]
    assert (ratio["min"], ratio["median"], ratio["max"]) == expected


def test_runner_tunes_peers_alternates_order_and_drops_slow_peers(harness):
    make = harness.make_implementation
    implementations = [
        make("jaxformer", [1, 1]),
        make("fast", [8, 8], {"batch_size": [2, 4, 1]}),
        make("slow", [80, 80]),
    ]
    harness.run_benchmark(implementations, round_count=2, tunes=True)
    first_round = [("jaxformer", 1), *[("fast", "trial")] * 3, ("fast", 4), ("slow", 1)]
    assert harness.calls == [*first_round, ("fast", 4), ("jaxformer", 1)]
    assert harness.read_entries()["fast"]["settings"] == {"batch_size": 4}


def test_runner_without_tuning_takes_the_first_choice(harness):
    make = harness.make_implementation
    harness.run_benchmark([make("jaxformer", [1]), make("peer", [8], {"batch_size": [2, 4]})])
    assert harness.calls == [("jaxformer", 1), ("peer", 2)]


def test_inherited_setting_is_not_tuned_again(harness):
    make, choices = harness.make_implementation, {"batch_size": [2, 4]}
    inheriting = make("compiled", [8], choices, inherits={"batch_size": "case/eager"})
    harness.run_benchmark(
        [make("jaxformer", [1]), make("eager", [8], choices), inheriting], tunes=True
    )
    assert [call for call in harness.calls if call[0] == "compiled"] == [("compiled", 4)]


def test_failed_implementation_does_not_stop_the_others(harness):
    make = harness.make_implementation
    failing = [make("required", []), make("optional", [], is_optional=True)]
    harness.run_benchmark(
        [make("jaxformer", [1, 1]), *failing, make("peer", [3, 3])], round_count=2
    )
    assert harness.read_entries()["peer"]["ratio"]["median"] == 3
    assert harness.read_entries()["optional"] == {"unavailable": "crashed"}
    assert harness.writer.get_errors() == {"case, required": "crashed"}


def test_baseline_comparison_does_not_replace_the_peers(harness):
    make = harness.make_implementation
    harness.run_benchmark([make("jaxformer", [1]), make("peer", [3])])
    harness.run_benchmark([make("jaxformer", [1]), make("baseline", [2])])
    assert harness.read_entries()["peer"]["ratio"]["median"] == 3
    assert harness.read_entries("case against the baseline")["baseline"]["ratio"]["median"] == 2
