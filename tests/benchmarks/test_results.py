import pytest

from benchmarks.cases.checks import count_test_outcomes
from benchmarks.process import BenchmarkError
from benchmarks.results import ResultsWriter, format_error, read_results
from benchmarks.targets import compare_with_targets


def test_writer_replaces_one_summary_and_keeps_the_others(tmp_path):
    path = tmp_path / "results.json"
    ResultsWriter(path, "cpu").record("first", {"seconds": 1.0, "bleu": 2.0})
    ResultsWriter(path, "cpu").record("second", {"seconds": 3.0})
    ResultsWriter(path, "gpu").record("first", {"seconds": 4.0})
    ResultsWriter(path, "cpu").record("first", {"seconds": 1.23456789})
    results = read_results(path)
    assert {machine: list(results[machine]) for machine in results} == {
        "cpu": ["first", "second"],
        "gpu": ["first"],
    }
    assert results["cpu"]["first"].keys() == {"seconds", "date"}
    assert results["cpu"]["first"]["seconds"] == 1.235


def test_writer_rejects_a_damaged_file_before_any_benchmark(tmp_path):
    (tmp_path / "results.json").write_text("{")
    with pytest.raises(BenchmarkError, match="Cannot read the results file"):
        ResultsWriter(tmp_path / "results.json", "cpu")


def test_format_error_removes_directories_from_absolute_paths():
    error = BenchmarkError('File "/home/me/code/step.py", tests/ops, hf://owner/name')
    assert format_error(error) == 'File "step.py", tests/ops, hf://owner/name'


def test_count_test_outcomes_reads_the_log_of_a_killed_pytest():
    log = """tests/a.py::test_one
[gw0] [ 20%] PASSED tests/a.py::test_one
[gw1] [ 40%] FAILED tests/a.py::test_two[a b]
[gw1] [ 40%] ERROR tests/a.py::test_two[a b]
[gw0] [ 60%] SKIPPED tests/a.py::test_three
tests/a.py::test_four"""
    assert count_test_outcomes(log) == {
        "passed": 1,
        "failed": 1,
        "skipped": 1,
        "failed_tests": ["tests/a.py::test_two[a b]"],
    }


def test_compare_with_targets_marks_missed_targets_and_errors():
    ratio = {"median": 1.3, "min": 1.3, "max": 1.3}
    single_lines = {"count": 500, "equal_count": 497}
    implementations = {
        "jaxformer": {"value": 130, "device_memory_gb": 9, "single_lines": single_lines},
        "PyTorch compiled": {"ratio": ratio, "device_memory_gb": 8, "device_reserved_gb": 10},
        "CTranslate2": {"unavailable": "not installed"},
    }
    summaries = {
        "multi30k": {"seconds": 61, "bleu": 37.5},
        "compile": {"error": "timed out\nthe log"},
        "resume": {"differences": []},
        "train-base": {"implementations": implementations},
    }
    assert [(row["measured"], row["met"]) for row in compare_with_targets(summaries)] == [
        ("61.0 s", "NO"),
        ("37.5", "yes"),
        ("timed out", "NO"),
        ("bit-identical", "yes"),
        ("1.30×", "yes"),
        ("not installed", ""),
        ("497 of 500", "NO"),
        ("9.0 GB", "NO"),
        ("9.0 GB", "yes"),
    ]
