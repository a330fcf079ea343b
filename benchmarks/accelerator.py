"""Checks and times jaxformer on one GPU with 16 cores, offline, within eight minutes.

The stages recipe and compile run alone. Then tests, gradients, resume and the start-up of all timed
workers run concurrently. Next, the timed workers of training and translation run one at a time.
Translation in float32 starts last, because its workers would not fit in memory beside the others.
The exit code is 1 if a stage fails; a missed speed target only shows in the summary.
"""

import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from functools import partial

from benchmarks.cases import checks, recipe, resume, training, translation
from benchmarks.cases.context import Context, create_context
from benchmarks.gate import prestart_benchmark
from benchmarks.launcher import open_launcher
from benchmarks.options import check_selection, make_parser, parse_count, run_main
from benchmarks.process import ROOT, BenchmarkError, Measurement
from benchmarks.report import print_errors, print_table
from benchmarks.results import RESULTS_PATH
from benchmarks.runner import Benchmark
from benchmarks.targets import compare_with_targets

REQUIRED_OPTIONS = {
    "recipe": ["multi30k"],
    "compile": ["news"],
    "tests": [],
    "gradients": [],
    "resume": [],
    "training": ["news"],
    "translation": ["news"],
    "float32": ["news"],
}
PEERS = ["eager", "compiled", "transformers", "ctranslate2"]
TIMEOUT_SECONDS, TINY_TIMEOUT_SECONDS = 470, 2400
# Fractions of --timeout:
SERIAL_TIMEOUT = 0.25
"""For each process that runs alone."""
RESERVED_TIME = {"training": 0.09, "translation": 0.11, "float32": 0.15}
"""For the timed workers. Concurrent work that runs into it is killed."""
CONCURRENT_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TORCHINDUCTOR_COMPILE_THREADS": "4",
}

Prestarted = Future[Benchmark | None]


def parse_options() -> Namespace:
    parser = make_parser("benchmarks.accelerator", __doc__, PEERS)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"{', '.join(REQUIRED_OPTIONS)}; default: all")
    add("--recipes", nargs="+", choices=["base", "big"], help="to train; default: both")
    add("--tests", nargs="+", metavar="PATH", help=f"default: {' '.join(checks.TEST_PATHS)}")
    add("--timeout", type=parse_count, help=f"seconds for the check; default: {TIMEOUT_SECONDS}")
    add("--tiny", action="store_true", help="toy models on the demo corpus; runs on a CPU too")
    options = parser.parse_args()
    options.stages = options.stages or list(REQUIRED_OPTIONS)
    options.recipes = options.recipes or (["base"] if options.tiny else ["base", "big"])
    options.timeout = options.timeout or (TINY_TIMEOUT_SECONDS if options.tiny else TIMEOUT_SECONDS)
    if options.tiny:
        options.multi30k = options.news = ROOT / "data" / "demo"
        options.out = options.logs / "tiny.json" if options.out == RESULTS_PATH else options.out
    check_selection(parser, options, options.stages, REQUIRED_OPTIONS)
    return options


class AcceleratorCheck:
    def __init__(self, context: Context, executor: ThreadPoolExecutor) -> None:
        self._options, self._executor = context.options, executor
        self._stages = set(self._options.stages)
        launcher = context.launcher
        reserved = sum(RESERVED_TIME.get(stage, 0) for stage in self._stages)
        self._gate_deadline = launcher.deadline - reserved * self._options.timeout
        # The recipe runs as a user's command does, with JAX's default preallocation.
        self._recipe_context = context
        self._serial_context = context.with_launcher(environment=CONCURRENT_ENVIRONMENT)
        self._concurrent_context = self._serial_context.with_launcher(
            timeout=self._options.timeout, deadline=self._gate_deadline
        )
        self._timed_context = self._serial_context.with_launcher(uses_gate=True)

    def run_stages(self) -> None:
        context, stages = self._serial_context, self._stages
        run_directory = None
        if "recipe" in stages:
            train = partial(recipe.train_recipe, self._recipe_context, "multi30k")
            run_directory = context.run_stage("multi30k", "recipe", train)
        tasks = self._prepare_tasks()
        if "compile" in stages:
            context.run_check(
                "compile", lambda: checks.time_compilation(context, tasks["base"].result())
            )
        prestarted = self._prestart_training(tasks) if "training" in stages else []
        if "translation" in stages:
            prestarted += self._prestart_translation("bfloat16", self._gate_deadline)
        untimed = self._start_untimed_stages()
        if run_directory:
            score = partial(recipe.score_recipe, self._concurrent_context, "multi30k")
            untimed.append(self._executor.submit(context.run_stage, "multi30k", "recipe", score))
        wait(untimed)
        self._run_benchmarks(prestarted)
        if "float32" in stages:
            self._run_benchmarks(self._prestart_translation("float32", context.launcher.deadline))

    def _run_benchmarks(self, prestarted: list[Prestarted]) -> None:
        context = self._serial_context
        wait(prestarted)
        for benchmark in filter(None, (future.result() for future in prestarted)):
            run = partial(context.runner.run_benchmark, benchmark)
            context.run_stage(benchmark.name, benchmark.kind, run)

    def _prepare_tasks(self) -> dict[str, Future[Measurement]]:
        names = set(self._options.recipes) if "training" in self._stages else set()
        names |= {"base"} if "compile" in self._stages else set()
        prepare = partial(training.prepare_accelerator_task, self._serial_context)
        tasks = {name: self._executor.submit(prepare, name) for name in names}
        wait(tasks.values())
        return tasks

    def _start_untimed_stages(self) -> list[Future]:
        context = self._concurrent_context
        functions = {
            "tests": checks.run_tests,
            "gradients": checks.compare_gradients,
            "resume": resume.check_resume,
        }
        return [
            self._executor.submit(context.run_check, name, partial(function, context))
            for name, function in functions.items()
            if name in self._stages
        ]

    def _prestart_training(self, tasks: dict[str, Future[Measurement]]) -> list[Prestarted]:
        def make_benchmark(task: Future[Measurement], name: str) -> Benchmark:
            return training.make_accelerator_benchmark(self._timed_context, name, task.result())

        makers = {
            f"train-{key}": partial(make_benchmark, tasks[key]) for key in self._options.recipes
        }
        return self._prestart_benchmarks("training", makers, self._gate_deadline)

    def _prestart_translation(self, precision: str, deadline: float) -> list[Prestarted]:
        make_benchmark = partial(
            translation.make_accelerator_benchmark, self._timed_context, precision
        )
        makers = {
            f"{translation.format_name('translate-t5', beam)}, {precision}": partial(
                make_benchmark, beam
            )
            for beam in translation.T5_BEAMS
        }
        return self._prestart_benchmarks("translation", makers, deadline)

    def _prestart_benchmarks(
        self, kind: str, makers: Mapping[str, Callable[[str], Benchmark]], deadline: float
    ) -> list[Prestarted]:
        """`makers` has the function that makes each benchmark from its name."""

        def prestart(name: str) -> Benchmark:
            return prestart_benchmark(makers[name](name), deadline)

        submit = partial(self._executor.submit, self._timed_context.run_stage)
        return [submit(name, kind, partial(prestart, name)) for name in makers]


def main() -> bool:
    options, start_time = parse_options(), time.monotonic()
    with (
        open_launcher(options.logs) as base_launcher,
        ThreadPoolExecutor(16) as executor,
        closing(base_launcher),  # On an interrupt, the threads end only once their processes do.
    ):
        timeout, deadline = SERIAL_TIMEOUT * options.timeout, start_time + options.timeout
        context = create_context(
            options, replace(base_launcher, timeout=timeout, deadline=deadline)
        )
        if context.device != "cuda" and not options.tiny:
            raise BenchmarkError("JAX finds no GPU. To run this check on a CPU, add --tiny.")
        AcceleratorCheck(context, executor).run_stages()
    writer = context.runner.writer
    print_errors(writer.get_errors())
    print_table(compare_with_targets(writer.summaries))
    seconds = time.monotonic() - start_time
    print(f"\n{writer.machine}, {seconds:.0f} s. Results: {options.out}. Logs: {options.logs}")
    return not writer.get_errors()


if __name__ == "__main__":
    run_main(main)
