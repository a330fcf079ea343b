"""The bar chart of jaxformer's speed over the best peer's, with a panel for each machine."""

import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results import JAXFORMER, Results, get_peer_ratios

FASTER_COLOR, SLOWER_COLOR = "#2b6cb0", "#c0703a"

Bar = tuple[str, dict[str, float]]
"""The best peer's name, and the ratio to it."""
ChartData = dict[str, dict[str, Bar]]
"""Machine -> benchmark -> bar."""


def get_chart_data(results: Results) -> ChartData:
    data: ChartData = {}
    for machine, summaries in results.items():
        for name, summary in summaries.items():
            if ratios := get_peer_ratios(summary):
                data.setdefault(machine, {})[name] = next(iter(ratios.items()))
    return data


def is_chart_current(data: ChartData, path: Path) -> bool:
    """Compares the PNG's metadata, because its pixels vary with matplotlib's version."""
    return path.exists() and json.dumps(data).encode() in path.read_bytes()


def draw_chart(data: ChartData, path: Path) -> None:
    names = list(dict.fromkeys(name for bars in data.values() for name in bars))
    max_ratio = max(1, *(ratio["max"] for bars in data.values() for _, ratio in bars.values()))
    figure = Figure(figsize=(2.5 + 4.5 * len(data), 1.2 + 0.36 * len(names)), layout="constrained")
    [panels] = figure.subplots(1, len(data), sharey=True, squeeze=False)
    for axes, (machine, bars) in zip(panels, data.items(), strict=True):
        for name, bar in bars.items():
            _draw_bar(axes, names.index(name), *bar)
        axes.axvline(1, color="0.25", linewidth=1, linestyle="--")
        axes.set_title(machine, parse_math=False)
        axes.set(xlim=(0, 1.7 * max_ratio), xlabel=f"speed of {JAXFORMER} ÷ speed of the best peer")
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=110, metadata={"Description": json.dumps(data)})


def _draw_bar(axes: Axes, row_index: int, peer: str, ratio: dict[str, float]) -> None:
    median = ratio["median"]
    axes.barh(row_index, median, height=0.62, color=FASTER_COLOR if median >= 1 else SLOWER_COLOR)
    axes.hlines(row_index, ratio["min"], ratio["max"], color="0.15", linewidth=1)
    position = max(ratio["max"], 1), row_index
    axes.annotate(
        f"{median:.2f}× {peer}", position, (5, 0), textcoords="offset points", va="center"
    )
