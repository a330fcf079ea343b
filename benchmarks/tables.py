"""The documentation's tables, as rows computed from the results file."""

from collections.abc import Callable, Iterator

from benchmarks.report import Row, format_number, format_ratio, get_ceiling_fraction, tabulate_rows
from benchmarks.results import BASELINE, JAXFORMER, Results, Summary, get_peer_ratios
from benchmarks.targets import compare_with_targets

HEADLINE_PREFIXES = {"train-": "training", "translate-": "translating a file"}


def render_table(name: str, results: Results) -> str:
    """Returns the Markdown of table `name`, or an empty string if `results` has no rows for it."""
    if not (rows := list(TABLES[name](results))):
        return ""
    headings, *body = ([cell.replace("|", r"\|") for cell in row] for row in tabulate_rows(rows))
    lines = [f"| {' | '.join(cells)} |\n" for cells in (headings, *body)]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


def _make_headline_rows(results: Results) -> Iterator[Row]:
    for machine, summaries in results.items():
        headlines = {}
        for _, name, summary in _select_summaries({machine: summaries}, "recipe"):
            if "bleu" in summary and "seconds" in summary:
                duration = _format_duration(summary["seconds"])
                headlines[f"the `{name}` recipe"] = f"{summary['bleu']:.1f} BLEU in {duration}"
        for prefix, task in HEADLINE_PREFIXES.items():
            ratios: dict[str, list[float]] = {}
            for name, summary in summaries.items():
                for peer, ratio in (
                    get_peer_ratios(summary).items() if name.startswith(prefix) else ()
                ):
                    ratios.setdefault(peer, []).append(ratio["median"])
            headlines[task] = "; ".join(f"{_format_span(ratios[peer])} {peer}" for peer in ratios)
        for task in filter(headlines.get, headlines):
            yield {"machine": machine, "task": task, "result": headlines[task]}


def _make_training_rows(results: Results) -> Iterator[Row]:
    for row, summary in _make_comparison_rows(results, "training"):
        fraction, without_int8 = (
            get_ceiling_fraction(summary, JAXFORMER),
            summary.get("value_without_int8"),
        )
        yield row | {
            "jaxformer without int8": format_number(without_int8) if without_int8 else "",
            "of the ceiling": f"{fraction:.0%}" if fraction else "",
        }


def _make_translation_rows(results: Results) -> Iterator[Row]:
    for row, summary in _make_comparison_rows(results, "translation"):
        float32_bleu = summary.get("float32_bleu")
        yield row | {
            "BLEU, jaxformer / best peer": _format_pair(summary, "bleu"),
            "BLEU in float32": "" if float32_bleu is None else f"{float32_bleu:.1f}",
        }


def _make_recipe_rows(results: Results) -> Iterator[Row]:
    for machine, name, summary in _select_summaries(results, "recipe"):
        if "seconds" in summary:
            yield {
                "machine": machine,
                "recipe": f"`{name}`",
                "whole command, cold": _format_duration(summary["seconds"]),
                "test BLEU": f"{summary['bleu']:.1f}" if "bleu" in summary else "",
                "peak host GB": f"{summary['host_memory_gb']:.1f}",
            }


def _make_accelerator_rows(results: Results) -> Iterator[Row]:
    for machine, summaries in results.items():
        if summaries.get("environment", {}).get("platform", "cpu") != "cpu":
            rows = compare_with_targets(summaries)
            yield from ({"machine": machine, **row} for row in rows if row["target"])


def _make_comparison_rows(results: Results, kind: str) -> Iterator[tuple[Row, Summary]]:
    measured = [
        (machine, name, summary)
        for machine, name, summary in _select_summaries(results, kind)
        if "value" in summary.get("implementations", {}).get(JAXFORMER, {})
    ]
    names = dict.fromkeys(name for *_, summary in measured for name in summary["implementations"])
    names.pop(BASELINE, None)
    for machine, name, summary in measured:
        row = {"machine": machine, "benchmark": f"`{name}`: {summary['description']}"}
        row["unit"] = summary["unit"]
        for implementation in names:
            entry = summary["implementations"].get(implementation, {})
            row[implementation] = format_number(entry["value"]) if "value" in entry else ""
        best_ratio = next(iter(get_peer_ratios(summary).values()), None)
        row["ratio to the best peer"] = format_ratio(best_ratio) if best_ratio else ""
        memory = _format_pair(summary, "device_memory_gb") or _format_pair(
            summary, "host_memory_gb"
        )
        yield row | {"peak GB, jaxformer / best peer": memory}, summary


def _select_summaries(results: Results, kind: str) -> Iterator[tuple[str, str, Summary]]:
    for machine, summaries in results.items():
        yield from ((machine, *item) for item in summaries.items() if item[1]["kind"] == kind)


def _format_pair(summary: Summary, key: str) -> str:
    """Returns jaxformer's value of `key`, then the best peer's if it has one."""
    entries = summary["implementations"]
    names = [JAXFORMER, *get_peer_ratios(summary)][:2] if key in entries[JAXFORMER] else []
    return " / ".join(f"{entries[name][key]:.1f}" for name in names if key in entries[name])


def _format_span(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (min(ratios), max(ratios)))) + "×"


def _format_duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    return f"{minutes} min {remainder} s" if minutes >= 2 else f"{seconds:.0f} s"


TABLES: dict[str, Callable[[Results], Iterator[Row]]] = {
    "headlines": _make_headline_rows,
    "training": _make_training_rows,
    "translation": _make_translation_rows,
    "recipes": _make_recipe_rows,
    "accelerator_checks": _make_accelerator_rows,
}
