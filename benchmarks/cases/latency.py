"""The latency of one sentence: with a loaded model, and for a whole process."""

import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from benchmarks.cases.context import Context
from benchmarks.cases.corpus import MULTI30K_TEST, NEWS_TEST, read_test_set
from benchmarks.cases.translation import CTRANSLATE2_CHOICES, convert_model, make_starter
from benchmarks.process import CORE_COUNT, Measurement, Process
from benchmarks.results import JAXFORMER
from benchmarks.runner import Benchmark, Implementation

SENTENCE_COUNT = 40
SENTENCE = "The committee will publish its report on the new railway line next week."


def run_one_sentence(context: Context) -> None:
    options = context.options
    test_set = read_test_set(options.multi30k, MULTI30K_TEST, SENTENCE_COUNT)
    _run_loaded_model(context, "one-sentence multi30k", options.model, test_set.sources)
    test_set = read_test_set(options.news, NEWS_TEST, SENTENCE_COUNT)
    _run_loaded_model(context, "one-sentence t5", options.t5, test_set.sources)


def _run_loaded_model(context: Context, name: str, model: str | Path, lines: list[str]) -> None:
    make = partial(make_starter, context, "translate.time_sentences", model=model, lines=lines)
    thread_counts = sorted({CORE_COUNT, min(4, CORE_COUNT), 1}, reverse=True)
    choices = CTRANSLATE2_CHOICES | {"thread_count": thread_counts}
    peer = Implementation("CTranslate2", make("ctranslate2", replica_count=1), choices)
    implementations = context.make_implementations(
        lambda checkout: make(JAXFORMER, checkout=checkout, precision="int8"), {"ctranslate2": peer}
    )
    description = f"greedy, the median of {len(lines)} sentences"
    context.runner.run_benchmark(Benchmark(name, "translation", description, "ms", implementations))


def run_whole_process(context: Context) -> None:
    model = context.options.t5

    def make_command_starter(get_arguments: Callable[[], list]) -> Callable[..., Process]:
        @cache
        def warm_up() -> list:
            command = [sys.executable, *get_arguments(), SENTENCE]
            context.launcher.start_command("process warm-up", command).wait()
            return command

        return lambda is_trial: context.launcher.start_command("process", warm_up())

    def start_checkout(checkout: Path) -> Callable[..., Process]:
        arguments = [checkout / "translate.py", "--model", model, "--beam", 1]
        return make_command_starter(lambda: arguments)

    def take_wall_time(measurement: Measurement) -> Measurement:
        return measurement | {"value": measurement["wall_seconds"]}

    script = "benchmarks.workers.with_transformers"
    start = make_command_starter(
        lambda: ["-m", script, convert_model(context, "transformers", model)]
    )
    peers = {"transformers": Implementation("transformers", start)}
    implementations = context.make_implementations(start_checkout, peers)
    description = "one sentence with T5, greedy, from start to exit, warm caches"
    context.runner.run_benchmark(
        Benchmark("process", "translation", description, "s", implementations, {}, take_wall_time)
    )
