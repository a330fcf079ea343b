"""Measures jaxformer and its peers on the CPU, each in its own process, on the same data and model.

Short trials find each peer's best settings. Then all implementations run in interleaved rounds,
and a ratio is the median of the per-round ratios. A peer far behind the best runs one round only.
"""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from benchmarks.cases import latency, recipe, training, translation
from benchmarks.cases.context import Context, create_context
from benchmarks.launcher import open_launcher
from benchmarks.options import (
    check_selection,
    make_parser,
    parse_count,
    parse_existing_path,
    run_main,
)
from benchmarks.report import print_errors

PEERS = ["eager", "compiled", "eole", "ctranslate2", "transformers"]


class Case(NamedTuple):
    run: Callable[[Context], None]
    required_options: tuple[str, ...] = ()


CASES = {
    "recipe": Case(partial(recipe.run_recipe, name="multi30k"), ("multi30k",)),
    "recipe-best": Case(partial(recipe.run_recipe, name="multi30k-best"), ("multi30k",)),
    "train-multi30k": Case(training.run_multi30k, ("multi30k",)),
    "train-3x256": Case(training.run_3x256, ("multi30k",)),
    "train-base": Case(training.run_base, ("news",)),
    "translate-multi30k": Case(translation.run_multi30k, ("multi30k", "model")),
    "translate-t5": Case(translation.run_t5, ("news",)),
    "one-sentence": Case(latency.run_one_sentence, ("multi30k", "model", "news")),
    "process": Case(latency.run_whole_process),
}


def parse_options() -> Namespace:
    parser = make_parser("benchmarks", __doc__, PEERS)
    add, path = parser.add_argument, parse_existing_path
    add(
        "cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; default: all but recipe-best"
    )
    add("--baseline", type=path, metavar="CHECKOUT", help="also measure that checkout's jaxformer")
    add("--rounds", type=parse_count, default=3)
    add("--no-tuning", action="store_true", help="take each peer's likeliest settings")
    add(
        "--no-ceilings",
        action="store_true",
        help="skip the matrix-product ceilings, training without int8, and BLEU in float32",
    )
    add("--work", type=Path, default=user_cache_path("jaxformer") / "benchmarks", help="for caches")
    add("--model", type=path, help="run directory of multi30k; default: that of the recipe case")
    add("--eole", type=path, help="the Python that has Eole; without it, Eole is omitted")
    add("--seconds", type=float, default=4, help="minimum duration of a timed training run")
    add("--lines", type=parse_count, default=400, help="for translate-t5, evenly from the file")
    parser.set_defaults(tiny=False)
    options = parser.parse_args()
    names = options.cases or [name for name in CASES if name != "recipe-best"]
    options.cases = sorted(names, key=lambda name: name != "recipe")  # Others use its model.
    run_directory = recipe.get_run_directory(options.work.resolve(), "multi30k")
    if not options.model and ("recipe" in names or (run_directory / "model").exists()):
        options.model = run_directory
    if options.baseline and not (options.baseline / "jaxformer" / "__init__.py").exists():
        parser.error(f"--baseline {options.baseline} contains no jaxformer package")
    required_options = {name: case.required_options for name, case in CASES.items()}
    check_selection(parser, options, names, required_options)
    return options


def main() -> bool:
    options = parse_options()
    with open_launcher(options.logs, options.work) as launcher:
        launcher = replace(
            launcher, environment={"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        )
        context = create_context(options, launcher, options.rounds, not options.no_tuning)
        for name in options.cases:
            CASES[name].run(context)
    errors = context.runner.writer.get_errors()
    print_errors(errors)
    return not errors


if __name__ == "__main__":
    run_main(main)
