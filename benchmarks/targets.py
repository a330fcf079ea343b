"""The accelerator check's targets, and the measured value beside each."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from benchmarks.report import Row, format_ratio
from benchmarks.results import JAXFORMER, Summary

MAX_RECIPE_SECONDS, MIN_RECIPE_BLEU = 60, 37.0
MAX_COMPILE_SECONDS = 32
MIN_RATIOS = {"PyTorch compiled": 1.25, "transformers": 5, "CTranslate2": 2}
MEMORY_PEER = "PyTorch compiled"
MIN_EQUAL_FRACTION = 0.995
"""Of the lines translated alone and within a file. A precision below it may not be the default."""


class Outcome(NamedTuple):
    quantity: str
    measured: str
    target: str = ""
    is_met: bool | None = None


def compare_with_targets(summaries: Mapping[str, Summary]) -> list[Row]:
    """Returns a row for each measured value, and one for each failure."""
    rows = []
    for name, summary in summaries.items():
        outcomes = [*_get_scalar_outcomes(name, summary), *_get_comparison_outcomes(summary)]
        if "error" in summary:
            outcomes.append(Outcome("", summary["error"].splitlines()[0], "no error", False))
        for quantity, measured, target, is_met in outcomes:
            met = {None: "", True: "yes", False: "NO"}[is_met]
            label = f"{name}: {quantity}" if quantity else name
            rows.append({"check": label, "measured": measured, "target": target, "met": met})
    return rows


def _get_scalar_outcomes(name: str, summary: Summary) -> Iterator[Outcome]:
    if seconds := summary.get("seconds"):
        limit = MAX_COMPILE_SECONDS if name == "compile" else MAX_RECIPE_SECONDS
        quantity = "Base's training step, cold" if name == "compile" else "whole command, cold"
        yield Outcome(quantity, f"{seconds:.1f} s", f"≤ {limit} s", seconds <= limit)
    if (bleu := summary.get("bleu")) is not None:
        yield Outcome("test BLEU", f"{bleu:.1f}", f"≥ {MIN_RECIPE_BLEU}", bleu >= MIN_RECIPE_BLEU)
    if "passed" in summary:
        counts = ", ".join(f"{summary[key]} {key}" for key in ("passed", "failed", "skipped"))
        yield Outcome("", counts, "all run, none fails", "error" not in summary)
    for precision, errors in summary.get("relative_errors", {}).items():
        measured = f"{errors['loss']:.1e}, {errors['gradient']:.1e}"
        measured += " with cuDNN" if errors["uses_cudnn"] else ""
        quantity = f"{precision}, relative error of loss and gradient"
        yield Outcome(quantity, measured, f"≤ {errors['tolerance']:.0e}", errors["is_acceptable"])
    if (differences := summary.get("differences")) is not None:
        measured = f"{', '.join(differences)} differ" if differences else "bit-identical"
        yield Outcome(
            "weights and metrics after SIGKILL", measured, "bit-identical", not differences
        )


def _get_comparison_outcomes(summary: Summary) -> Iterator[Outcome]:
    entries = summary.get("implementations", {})
    for name, entry in entries.items():
        if "error" in entry:
            yield Outcome(name, entry["error"].splitlines()[0], "no error", False)
        elif "unavailable" in entry:
            yield Outcome(name, entry["unavailable"].splitlines()[0])
        elif "ratio" in entry and name in MIN_RATIOS:
            ratio, minimum = entry["ratio"], MIN_RATIOS[name]
            is_met = ratio["median"] >= minimum
            yield Outcome(f"ratio to {name}", format_ratio(ratio), f"≥ {minimum}×", is_met)
        elif "ratio" in entry:
            yield Outcome(f"ratio to {name}", format_ratio(entry["ratio"]))
    if lines := entries.get(JAXFORMER, {}).get("single_lines"):
        yield Outcome(
            "lines that are the same alone as in the file",
            f"{lines['equal_count']} of {lines['count']}",
            f"≥ {MIN_EQUAL_FRACTION:.1%} for a default precision",
            lines["equal_count"] >= MIN_EQUAL_FRACTION * lines["count"],
        )
    # The pools of CUDA graphs count as reserved memory, and not always as allocated memory.
    for key, label in (("device_memory_gb", "allocated"), ("device_reserved_gb", "reserved")):
        memory = entries.get(JAXFORMER, {}).get("device_memory_gb")
        if memory and (limit := entries.get(MEMORY_PEER, {}).get(key)):
            target = f"≤ {limit:.1f} GB, {label} by {MEMORY_PEER}"
            yield Outcome("peak device memory", f"{memory:.1f} GB", target, memory <= limit)
