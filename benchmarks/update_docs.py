"""Regenerates the documentation's tables and chart from benchmarks/results.json.

A table replaces the text between `<!-- results:NAME -->` and `<!-- /results -->`.
"""

import argparse
import re
from pathlib import Path

from benchmarks.chart import draw_chart, get_chart_data, is_chart_current
from benchmarks.options import parse_existing_path, run_main
from benchmarks.process import ROOT, BenchmarkError
from benchmarks.results import RESULTS_PATH, Results, merge_results, read_results
from benchmarks.tables import TABLES, render_table

PAGES = ("README.md", "docs/performance.md")
CHART = "docs/performance.png"
START_MARKER, END_MARKER = "<!-- results:", "<!-- /results -->"
BLOCK = re.compile(rf"{START_MARKER}(\S+) -->(?:(?!{START_MARKER}).)*?{END_MARKER}", re.DOTALL)


def render_page(text: str, results: Results) -> str:
    def render_block(match: re.Match) -> str:
        if (name := match[1]) not in TABLES:
            raise BenchmarkError(f"Unknown table {name!r}. The tables are {', '.join(TABLES)}.")
        # Without the blank line, Markdown would read the end marker as a row of the table.
        return f"{START_MARKER}{name} -->\n{render_table(name, results)}\n{END_MARKER}"

    rendered, block_count = BLOCK.subn(render_block, text)
    if block_count != text.count(START_MARKER):
        raise BenchmarkError(f"Each `{START_MARKER}NAME -->` needs its `{END_MARKER}`.")
    return rendered


def update_docs(results: Results, root: Path = ROOT, check: bool = False) -> list[str]:
    """Returns the stale files under `root`, and rewrites them unless `check` is set."""
    stale_files = []
    for page in PAGES:
        text = (root / page).read_text("utf-8")
        if (rendered := render_page(text, results)) != text:
            stale_files.append(page)
            if not check:
                (root / page).write_text(rendered, "utf-8")
    if (data := get_chart_data(results)) and not is_chart_current(data, root / CHART):
        stale_files.append(CHART)
        if not check:
            draw_chart(data, root / CHART)
    return stale_files


def main(arguments: list[str] | None = None) -> bool:
    parser = argparse.ArgumentParser("python -m benchmarks.update_docs", description=__doc__)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--check", action="store_true", help="write nothing, and exit with 1 if a file is stale")
    add("--merge", type=parse_existing_path, metavar="FILE", help="first merge these results")
    options = parser.parse_args(arguments)
    if options.merge:
        merge_results(RESULTS_PATH, read_results(options.merge))
    stale_files = update_docs(read_results(RESULTS_PATH), check=options.check)
    for name in stale_files:
        print(f"{name} is stale. Run `{parser.prog}`." if options.check else f"Updated {name}.")
    return not (options.check and stale_files)


if __name__ == "__main__":
    run_main(main)
