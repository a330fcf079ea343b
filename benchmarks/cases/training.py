"""Non-padding target tokens a second, in steady state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.cases.context import Context
from benchmarks.launcher import TCMALLOC_CHOICES
from benchmarks.process import Measurement, Process
from benchmarks.results import Summary
from benchmarks.runner import Benchmark, Implementation
from jaxformer.data.bin_packing import ACCELERATOR_ROW_ALIGNMENT

TRIAL_FRACTION = 0.4
ADAMW = ["train.optimizer=adamw", "train.weight_decay=0.05"]
"""The peers' optimizer, in place of the multi30k recipe's Muon."""
TINY_MODEL = [
    *("model.n_layer=1", "model.n_decoder_layer=1", "model.n_embd=32", "model.n_head=2"),
    *("model.ff_dim=64", "model.vocab_size=400", "tokenizer.vocab_size=400"),
]
ACCELERATOR_STEP_COUNT = 300
"""The corpus is repeated until an epoch has this many steps, so that no validation is timed."""
JAXFORMER_WORKER, TORCH_WORKER = "jaxformer_train.measure_speed", "torch_train.measure_speed"


@dataclass(frozen=True)
class Workload:
    context: Context
    name: str
    task: Measurement
    cycle_length: int
    """The steps of the warm-up, and between two readings of the clock."""
    seconds: float

    def make_starter(self, worker: str, label: str = "", **fixed: Any) -> Callable[..., Process]:
        def start(is_trial: bool, **settings: Any) -> Process:
            return self.context.launcher.start_worker(
                worker,
                label=f"{self.name} {label or worker.partition('_')[0]}",
                task_directory=self.task["directory"],
                cycle_length=self.cycle_length,
                seconds=self.seconds * (TRIAL_FRACTION if is_trial else 1),
                **fixed,
                **settings,
            )

        return start

    def make_torch_peer(
        self, name: str, choices: dict[str, list], compiles: bool = False, **fields: Any
    ) -> Implementation:
        start = self.make_starter(TORCH_WORKER, name, device=self.context.device, compiles=compiles)
        return Implementation(name, start, choices, **fields)

    def make_benchmark(self, peers: dict[str, Implementation], metadata: Summary) -> Benchmark:
        implementations = self.context.make_implementations(
            lambda checkout: self.make_starter(JAXFORMER_WORKER, checkout=checkout), peers
        )
        metadata = metadata | {key: self.task[key] for key in ("flops_per_token", "row_lengths")}
        description = self.task["description"]
        return Benchmark(self.name, "training", description, "tokens/s", implementations, metadata)


def run_multi30k(context: Context) -> None:
    task = _prepare_task(context, "multi30k", ADAMW, context.options.multi30k)
    _run_on_cpu(context, "train-multi30k", task, cycle_length=6)


def run_3x256(context: Context) -> None:
    overrides = ["model.n_layer=3", "model.n_embd=256", "model.ff_dim=1024", "model.n_head=4"]
    overrides += ["tokenizer.vocab_size=8000", "train.batch_tokens=2048"]
    task = _prepare_task(context, "base", overrides, context.options.multi30k)
    _run_on_cpu(context, "train-3x256", task, cycle_length=4)


def run_base(context: Context) -> None:
    task = _prepare_news_task(context, "base", ["train.batch_tokens=2048"])
    _run_on_cpu(context, "train-base", task, cycle_length=2)


def prepare_accelerator_task(context: Context, recipe: str) -> Measurement:
    tiny_overrides = [*TINY_MODEL, "train.batch_tokens=512"]
    overrides = tiny_overrides if context.options.tiny else ["train.batch_tokens=16384"]
    alignment = {"row_alignment": ACCELERATOR_ROW_ALIGNMENT} if context.device == "cuda" else {}
    return _prepare_news_task(
        context, recipe, overrides, min_step_count=ACCELERATOR_STEP_COUNT, **alignment
    )


def make_accelerator_benchmark(context: Context, name: str, task: Measurement) -> Benchmark:
    workload = Workload(context, name, task, *((2, 0.1) if context.options.tiny else (10, 2.0)))
    packed, by_length = ({"layout": [key], "attention": ["sdpa"]} for key in ("packed", "sorted"))
    peers = {
        "compiled": workload.make_torch_peer("PyTorch compiled", packed, compiles=True),
        "eager packed": workload.make_torch_peer("PyTorch eager, packed", packed),
        "eager sorted": workload.make_torch_peer("PyTorch eager, sorted", by_length),
    }
    return workload.make_benchmark(peers, {})


def _prepare_news_task(
    context: Context, recipe: str, overrides: list[str], **arguments: Any
) -> Measurement:
    if path := context.options.tokenizer:
        overrides = [*overrides, f"tokenizer.path={path}"]
    return _prepare_task(context, recipe, overrides, context.options.news, **arguments)


def _prepare_task(
    context: Context, recipe: str, overrides: Sequence[str], data: Path, **arguments: Any
) -> Measurement:
    return context.launcher.run_worker(
        "training_task.prepare_task",
        label=f"prepare {recipe}",
        recipe=recipe,
        overrides=overrides,
        data=data,
        work_directory=context.launcher.work_directory,
        **arguments,
    )


def _run_on_cpu(context: Context, name: str, task: Measurement, cycle_length: int) -> None:
    options = context.options
    workload = Workload(context, name, task, cycle_length, options.seconds)
    allocators = {"tcmalloc": TCMALLOC_CHOICES}
    choices = {"layout": ["sorted", "packed"], "attention": ["sdpa", "plain"], **allocators}
    peers = {
        "eager": workload.make_torch_peer("PyTorch eager", choices),
        "compiled": workload.make_torch_peer(
            "PyTorch compiled",
            choices | {"layout": ["packed"]},  # Packed rows have one shape, so they compile once.
            compiles=True,
            inherits={"attention": f"{name}/PyTorch eager"},
        ),
    }
    if options.eole:
        start = workload.make_starter("eole_train.measure_speed", python=options.eole)
        peers["eole"] = Implementation("Eole", start, allocators)
    metadata = {} if options.no_ceilings else _measure_ceilings(workload)
    context.runner.run_benchmark(workload.make_benchmark(peers, metadata))


def _measure_ceilings(workload: Workload) -> Summary:
    """Returns the best FLOP/s of one large product and, with int8, the speed without it."""
    run_worker, environment = workload.context.launcher.run_worker, workload.context.environment
    workers = "ceiling.measure_jax", "ceiling.measure_torch"
    metadata = {"ceiling_flops": max(run_worker(worker)["flops"] for worker in workers)}
    if environment["training_precision"] == "int8":
        metadata["int8_ceiling_flops"] = run_worker("ceiling.measure_jax_int8")["flops"]
        start = workload.make_starter(JAXFORMER_WORKER, precision=environment["float_precision"])
        metadata["value_without_int8"] = start(is_trial=False).wait()["value"]
    return metadata
