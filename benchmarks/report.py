"""Formats figures, and prints measurements and comparisons to the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.process import Measurement
from benchmarks.results import BASELINE, JAXFORMER, Summary

MAX_BACKGROUND_CORES = 0.1
"""The most that other processes may use. Beside one, OpenMP's threads can be far slower."""
COLUMNS = {
    "startup_seconds": "start-up s",
    "first_pass_seconds": "first pass s",
    "bleu": "BLEU",
    "host_memory_gb": "host GB",
    "device_memory_gb": "device GB",
    "device_reserved_gb": "reserved GB",
}

Row = dict[str, str]
"""Column heading -> cell."""


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_ratio(ratio: Mapping[str, float]) -> str:
    """Returns the median, then the range if the rounds differ."""
    low, high = f"{ratio['min']:.2f}", f"{ratio['max']:.2f}"
    return f"{ratio['median']:.2f}×" + (f" ({low}–{high})" if low != high else "")


def get_ceiling_fraction(summary: Summary, name: str) -> float | None:
    """Returns an implementation's FLOP/s over the matrix-product ceiling of its precision."""
    entry = summary["implementations"].get(name, {})
    uses_int8 = name in (JAXFORMER, BASELINE) and "int8_ceiling_flops" in summary
    key = "int8_ceiling_flops" if uses_int8 else "ceiling_flops"
    if key not in summary or "value" not in entry:
        return None
    return entry["value"] * summary["flops_per_token"] / summary[key]


def tabulate_rows(rows: Sequence[Row]) -> list[list[str]]:
    """Returns the headings, then each row's cells. Empty columns are omitted."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    used = [heading for heading in headings if any(row.get(heading) for row in rows)]
    return [used, *([row.get(heading, "") for heading in used] for row in rows)]


def print_table(rows: Sequence[Row]) -> None:
    table = tabulate_rows(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    print("", *lines, sep="\n", flush=True)


def print_measurement(
    label: str, settings: Mapping[str, Any], measurement: Measurement, unit: str
) -> None:
    notes = _format_notes({**measurement, "settings": settings})
    print(f"  {label}: {format_number(measurement['value'])} {unit}  {notes}", flush=True)


def print_comparison(summary: Summary) -> None:
    rows = []
    for name, entry in summary["implementations"].items():
        fraction = get_ceiling_fraction(summary, name)
        row = {
            "implementation": name,
            summary["unit"]: format_number(entry["value"]) if "value" in entry else "",
            "jaxformer's speed ratio": format_ratio(entry["ratio"]) if "ratio" in entry else "",
            "of the ceiling": f"{fraction:.0%}" if fraction else "",
        }
        row |= {
            title: f"{entry[key]:.2f}" if key in entry else "" for key, title in COLUMNS.items()
        }
        rows.append(row | {"notes": _format_notes(entry)})
    print_table(rows)


def print_errors(errors: Mapping[str, str]) -> None:
    for name, message in errors.items():
        print(f"\nFAILED: {name}: {message}", flush=True)


def _format_notes(entry: Summary) -> str:
    notes = [f"{name}={value}" for name, value in entry.get("settings", {}).items()]
    if "best_batch_size" in entry:
        notes.append(f"batch_size={entry['best_batch_size']}")
    notes += [
        f"{key}: {entry[key].splitlines()[0]}" for key in ("error", "unavailable") if key in entry
    ]
    if entry.get("token_fraction", 1) < 1:
        notes.append(f"extrapolated from {entry['token_fraction']:.0%} of the tokens")
    if entry.get("has_other_rows"):
        notes.append("its packed rows differ from the peers'")
    if entry.get("peak_is_from_startup"):
        notes.append("device memory peaked during start-up, so it is an upper bound")
    if entry.get("background_cores", 0) > MAX_BACKGROUND_CORES:
        notes.append(f"DISTURBED: other processes used {entry['background_cores']:.1f} cores")
    return ", ".join(notes)
