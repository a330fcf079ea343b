import math
import os
import sys
from dataclasses import replace

import pytest

from benchmarks.gate import prestart_benchmark
from benchmarks.launcher import open_launcher
from benchmarks.process import BenchmarkError
from benchmarks.runner import Benchmark, Implementation

SLEEP = "import time; print('started'); time.sleep(600)"
FAKE_PACKAGE = """
import os, pathlib

def tune_process(keep_programs): ...

class Translator:
    load = classmethod(lambda cls, model, **options: cls())

    def translate(self, lines, **options):
        with pathlib.Path(__file__).with_name("calls").open("a") as file:
            file.write(".")
        return [os.environ["PYTHONPATH"].rpartition(os.pathsep)[2] for _ in lines]
"""


@pytest.fixture
def launcher(tmp_path):
    with open_launcher(tmp_path / "logs") as launcher:
        yield launcher


@pytest.fixture
def checkout(tmp_path):
    """A checkout with a fake jaxformer, and a fake JAX that starts quickly."""
    package = tmp_path / "checkout" / "jaxformer"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(FAKE_PACKAGE)
    (package / "interop.py").write_text("load_model = None")
    device = "type('Device', (), {'memory_stats': dict})"
    (package.parent / "jax.py").write_text(f"local_devices = lambda: [{device}]")
    return package.parent


def start_python(launcher, code):
    return launcher.start_command("python", [sys.executable, "-S", "-c", code])


def prestart(start, deadline=math.inf):
    benchmark = Benchmark("case", "translation", "", "s", [Implementation("jaxformer", start)])
    return prestart_benchmark(benchmark, deadline).implementations[0]


def test_failed_command_raises_with_its_log(launcher):
    with pytest.raises(BenchmarkError, match=r"python\.log: exit code 1\nbroken"):
        start_python(launcher, "import sys; sys.exit('broken')").wait()


@pytest.mark.parametrize("limit", [{"timeout": 0}, {"deadline": 0}])
def test_command_is_killed_at_its_time_limit(launcher, limit):
    process = start_python(replace(launcher, **limit), SLEEP)
    with pytest.raises(BenchmarkError, match="timed out"):
        process.wait()
    assert not process.is_running


def test_close_kills_processes_and_refuses_new_ones(launcher):
    process = start_python(launcher, SLEEP)
    launcher.close()
    assert not process.is_running
    with pytest.raises(BenchmarkError, match="closed"):
        start_python(launcher, "")


def test_gated_worker_runs_only_its_first_pass_before_its_turn(launcher, checkout, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{os.getenv('PYTHONPATH', '')}{os.pathsep}inherited")
    gated = replace(launcher, uses_gate=True)
    job = {"library": "jaxformer", "model": "", "lines": ["a"], "beam": 1, "checkout": checkout}
    implementation = prestart(
        lambda **rest: gated.start_worker("translate.time_file", **job, **rest)
    )
    calls = checkout / "jaxformer" / "calls"
    assert calls.read_text() == "."
    assert implementation.start(is_trial=False).wait()["texts"] == ["inherited"]
    assert calls.read_text().startswith("..")


def test_worker_that_misses_the_gate_deadline_is_killed(launcher):
    implementation = prestart(lambda is_trial: start_python(launcher, SLEEP), deadline=0)
    with pytest.raises(BenchmarkError, match="timed out"):
        implementation.start(is_trial=False).wait()


def test_worker_that_ran_out_of_memory_is_restarted_in_its_turn(launcher):
    programs = ["import sys; sys.exit('CUDA out of memory')", ""]
    implementation = prestart(lambda is_trial: start_python(launcher, programs.pop(0)))
    assert implementation.start(is_trial=False).wait()["host_memory_gb"] > 0
