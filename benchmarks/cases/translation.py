"""Seconds for a file, text in to text out, on the second pass of a loaded model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

from benchmarks.cases.context import Context
from benchmarks.cases.corpus import (
    MULTI30K_TEST,
    NEWS_TEST,
    TINY_LINE_COUNT,
    EvaluationSet,
    read_test_set,
)
from benchmarks.launcher import TCMALLOC_CHOICES
from benchmarks.process import CORE_COUNT, BenchmarkError, Measurement, Process
from benchmarks.results import JAXFORMER, Summary
from benchmarks.runner import Benchmark, Implementation

T5_BEAMS = (1, 4)
TRANSFORMERS_BATCH_COUNT = 10
"""On a CPU, transformers translates this many batches, and its time is extrapolated."""
CTRANSLATE2_CHOICES: dict[str, Sequence[Any]] = {
    "precision": ["int8", "float32"],
    "thread_count": sorted({1, min(2, CORE_COUNT), min(4, CORE_COUNT)}),
    "mkl": [False, True],
    "tcmalloc": TCMALLOC_CHOICES,
}
ACCELERATOR_BATCH_SIZES = {1: [512, 1024, 3072], 4: [512, 1024]}
"""For each beam."""
SINGLE_LINE_STRIDE = 6
"""Every sixth line is also translated alone, to count the lines that depend on their batch."""

_model_lock = Lock()
"""Concurrent benchmarks must not write the same model directory at once."""


@dataclass(frozen=True)
class Workload:
    context: Context
    name: str
    model: str | Path
    test_set: EvaluationSet
    beam: int

    def make_starter(self, library: str, **fixed: Any) -> Callable[..., Process]:
        return make_starter(
            self.context,
            "translate.time_file",
            library,
            self.model,
            label=f"{self.name} {library}",
            lines=self.test_set.sources,
            beam=self.beam,
            **fixed,
        )

    def score_texts(self, measurement: Measurement) -> Measurement:
        bleu = self.test_set.compute_bleu(measurement.pop("texts"))
        return measurement | {"bleu": bleu}

    def make_benchmark(
        self, peers: dict[str, Implementation], metadata: Summary, **fixed: Any
    ) -> Benchmark:
        """`fixed` holds arguments for jaxformer's worker."""
        implementations = self.context.make_implementations(
            lambda checkout: self.make_starter(JAXFORMER, checkout=checkout, **fixed), peers
        )
        description = f"{len(self.test_set.sources):,} lines"
        return Benchmark(
            self.name, "translation", description, "s", implementations, metadata, self.score_texts
        )


def format_name(case: str, beam: int) -> str:
    return f"{case} greedy" if beam == 1 else f"{case} beam {beam}"


def make_starter(
    context: Context, worker: str, library: str, model: str | Path, **fixed: Any
) -> Callable[..., Process]:
    """The model is converted for `library` on the first start, so an omitted peer costs nothing."""
    get_model = cache(lambda: convert_model(context, library, model))
    return lambda **settings: context.launcher.start_worker(
        worker, library=library, model=get_model(), **fixed, **settings
    )


def convert_model(context: Context, library: str, model: str | Path) -> str:
    """Returns the name or directory under which `library` loads `model`."""
    launcher = context.launcher
    if library != JAXFORMER and not find_spec(library):
        raise BenchmarkError(f"{library} is not installed")
    if library == "ctranslate2":
        with _model_lock:
            worker = "models.export_to_ctranslate2"
            result = launcher.run_worker(worker, name=model, work_directory=launcher.work_directory)
        return result["directory"]
    if library == "transformers" and str(model).startswith("hf://"):
        return launcher.run_worker("models.download_for_transformers", name=model)["directory"]
    return str(model)


def run_multi30k(context: Context) -> None:
    test_set = read_test_set(context.options.multi30k, MULTI30K_TEST)
    for beam, batch_sizes in {1: [64, 32, 128, 256], 5: [32, 16, 64]}.items():
        name = format_name("translate-multi30k", beam)
        _run_on_cpu(Workload(context, name, context.options.model, test_set, beam), batch_sizes)


def run_t5(context: Context) -> None:
    test_set = read_test_set(context.options.news, NEWS_TEST, context.options.lines)
    for beam, batch_sizes in zip(T5_BEAMS, ([32, 16, 64], [16, 8, 32]), strict=True):
        name = format_name("translate-t5", beam)
        workload = Workload(context, name, context.options.t5, test_set, beam)
        _run_on_cpu(workload, batch_sizes, with_transformers=True)


def make_accelerator_benchmark(context: Context, precision: str, beam: int, name: str) -> Benchmark:
    options, model, batch_sizes = context.options, context.options.t5, ACCELERATOR_BATCH_SIZES[beam]
    if options.tiny:
        model, batch_sizes = context.launcher.work_directory / "tiny-t5", [4, 8]
        with _model_lock:
            if not model.exists():
                context.launcher.run_worker("models.write_tiny_t5", data=options.news, out=model)
    test_set = read_test_set(options.news, NEWS_TEST, TINY_LINE_COUNT if options.tiny else None)
    workload = Workload(context, name, model, test_set, beam)
    fixed = {"device": context.device, "batch_sizes": batch_sizes}
    peers = {
        library.lower(): Implementation(
            library,
            workload.make_starter(library.lower(), **fixed),
            {"precision": [precision]},
            is_optional=library == "CTranslate2",
        )
        for library in ("transformers", "CTranslate2")
    }
    stride = SINGLE_LINE_STRIDE if beam == 1 else None
    return workload.make_benchmark(peers, {}, precision=precision, single_line_stride=stride)


def _run_on_cpu(
    workload: Workload, batch_sizes: list[int], with_transformers: bool = False
) -> None:
    greedy_name = format_name(workload.name.split()[0], 1)

    def make_peer(name: str, choices: dict[str, Sequence[Any]], **fixed: Any) -> Implementation:
        # Beam search tunes only the batch size, and takes the rest from greedy search.
        inherits = {key: f"{greedy_name}/{name}" for key in choices if key != "batch_size"}
        return Implementation(name, workload.make_starter(name.lower(), **fixed), choices, inherits)

    choices = {"batch_size": batch_sizes, **CTRANSLATE2_CHOICES}
    peers = {"ctranslate2": make_peer("CTranslate2", choices)}
    if with_transformers:
        # PyTorch emulates bfloat16 slowly where the CPU lacks it.
        precisions = [workload.context.environment["float_precision"], "float32"]
        choices = {
            "precision": list(dict.fromkeys(precisions)),
            "batch_size": [32, 64] if workload.beam == 1 else [16],
            "tcmalloc": TCMALLOC_CHOICES[:1],
        }
        peers["transformers"] = make_peer(
            "transformers", choices, max_batch_count=TRANSFORMERS_BATCH_COUNT
        )
    metadata = {}
    if not workload.context.options.no_ceilings:
        process = workload.make_starter(JAXFORMER, precision="float32")(is_trial=True)
        metadata["float32_bleu"] = workload.score_texts(process.wait())["bleu"]
    # int8 is the best setting of jaxformer, as it is of CTranslate2.
    benchmark = workload.make_benchmark(peers, metadata, precision="int8")
    workload.context.runner.run_benchmark(benchmark)
