"""The accelerator check's stages `compile`, `tests` and `gradients`."""

import re
import sys
import time

from benchmarks.cases.context import Context
from benchmarks.cases.training import TINY_MODEL
from benchmarks.process import ROOT, BenchmarkError, Measurement
from benchmarks.results import Summary, format_error

TEST_PATHS = [
    "tests/ops",
    "tests/model",
    "tests/search",
    "tests/inference",
    "tests/training/test_resuming.py",
]
TINY_TEST_PATHS = ["tests/benchmarks/test_results.py"]
TEST_PROCESS_COUNT = 6
INTERRUPT_SECONDS = 12
"""pytest is interrupted this long before the deadline, so that it still prints its tracebacks."""
TEST_OUTCOME = re.compile(r"^\[gw\d+\] (?:\[ *\d+%\] )?([A-Z]+) (.+?) *$", re.MULTILINE)


def time_compilation(context: Context, task: Measurement) -> Summary:
    """Must be the first to compile the task. Its cache entries then serve the training stage."""
    worker = "jaxformer_train.time_compilation"
    return context.launcher.run_worker(worker, task_directory=task["directory"])["compilation"]


def run_tests(context: Context) -> Summary:
    options, launcher = context.options, context.launcher
    defaults = TINY_TEST_PATHS if options.tiny else TEST_PATHS
    paths = options.tests or [path for path in defaults if (ROOT / path).exists()]
    command = [sys.executable, "-m", "pytest", "-n", 1 if options.tiny else TEST_PROCESS_COUNT]
    command += ["-m", "not huggingface", "-v", "--tb=short", "--color=no", *paths]
    environment = {"JAXFORMER_TEST_PLATFORM": context.device, "OMP_NUM_THREADS": "1"}
    process = launcher.start_command("tests", command, environment)
    if process.wait_until(lambda: time.monotonic() > launcher.deadline - INTERRUPT_SECONDS, 0.25):
        process.interrupt()
    failure = {}
    try:
        process.wait()
    except BenchmarkError as error:
        failure = {"error": format_error(error)}
    return count_test_outcomes(process.read_log()) | failure


def count_test_outcomes(log: str) -> Summary:
    """Reads the progress lines of `pytest -v -n`, which exist even if it was killed."""
    outcomes = TEST_OUTCOME.findall(log)
    failed = sorted({name for outcome, name in outcomes if outcome in ("FAILED", "ERROR")})
    return {
        "passed": sum(outcome == "PASSED" for outcome, _ in outcomes),
        "failed": len(failed),
        "skipped": sum(outcome == "SKIPPED" for outcome, _ in outcomes),
        "failed_tests": failed,
    }


def compare_gradients(context: Context) -> Summary:
    overrides = TINY_MODEL if context.options.tiny else ["model.n_layer=2"]
    result = context.launcher.run_worker("gradients.compare_with_reference", overrides=overrides)
    errors = result["relative_errors"]
    summary = {"relative_errors": errors}
    if inexact := [precision for precision in errors if not errors[precision]["is_acceptable"]]:
        summary["error"] = f"The gpu implementation differs from the reference in {inexact}."
    elif context.device == "cuda" and not errors["bfloat16"]["uses_cudnn"]:
        summary["error"] = "The gpu implementation does not use cuDNN attention in bfloat16."
    return summary
