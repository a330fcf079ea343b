"""A whole recipe: the wall time of `train.py` with a cold compilation cache, then its test BLEU."""

import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.cases.context import Context
from benchmarks.cases.corpus import MULTI30K_TEST, TINY_LINE_COUNT, read_test_set
from benchmarks.cases.training import TINY_MODEL
from benchmarks.process import ROOT

BEAM = 5
TINY_RUN = [*TINY_MODEL, "train.max_steps=10", "train.batch_tokens=256", "decode.max_length=8"]


def run_recipe(context: Context, name: str) -> None:
    train_recipe(context, name)
    score_recipe(context, name)
    summary = context.runner.writer.summaries[name]
    print(f"\n{name}: {summary['seconds']:.0f} s, {summary['bleu']:.2f} BLEU", flush=True)


def get_run_directory(work_directory: Path, name: str) -> Path:
    return work_directory / f"recipe-{name}"


def train_recipe(context: Context, name: str) -> Path:
    """Records the time, and returns the run directory, which replaces that of an earlier call."""
    options, launcher = context.options, context.launcher
    run_directory = get_run_directory(launcher.work_directory, name)
    shutil.rmtree(run_directory, ignore_errors=True)
    command = [sys.executable, ROOT / "train.py", "--config", name, "--data", options.multi30k]
    command += ["--out", run_directory, *(TINY_RUN if options.tiny else ())]
    empty_cache = {"JAX_COMPILATION_CACHE_DIR": mkdtemp(dir=launcher.temporary_directory)}
    usage = launcher.start_command(f"{name} train", command, empty_cache).wait()
    seconds = usage.pop("wall_seconds")
    context.runner.writer.record(name, {"kind": "recipe", "seconds": seconds, **usage})
    return run_directory


def score_recipe(context: Context, name: str) -> None:
    """Adds the BLEU of `translate.py` on the test set to the summary of `train_recipe`."""
    options, launcher, writer = context.options, context.launcher, context.runner.writer
    stem, line_count = ("test", TINY_LINE_COUNT) if options.tiny else (MULTI30K_TEST, None)
    test_set = read_test_set(options.multi30k, stem, line_count)
    source, output = (launcher.temporary_directory / f"{name}.{code}" for code in ("en", "de"))
    source.write_text("".join(f"{line}\n" for line in test_set.sources), "utf-8")
    model = get_run_directory(launcher.work_directory, name)
    command = [sys.executable, ROOT / "translate.py", "--model", model, "--beam", BEAM]
    command += ["--input", source, "--output", output]
    launcher.start_command(f"{name} translate", command).wait()
    bleu = test_set.compute_bleu(output.read_text("utf-8").split("\n")[:-1])
    writer.record(name, writer.summaries[name] | {"bleu": bleu, "beam": BEAM})
