"""Draws attention weights as a grid of heat maps: a row for each layer, a column for each head."""

from collections.abc import Sequence
from typing import Any, Literal

from matplotlib import font_manager
from matplotlib.figure import Figure

from jaxformer.errors import UserError
from jaxformer.translation.attention import AttentionMaps

TITLES = {
    "encoder": "Encoder self-attention",
    "causal": "Causal self-attention",
    "cross": "Cross attention",
}
_DEFAULT_FONT, _FONT_SIZE = "DejaVu Sans", 9
# Sizes are in inches, at 100 dpi.
_CELL_SIZE, _MIN_PANEL_SIZE, _GAP, _CHARACTER_WIDTH = 0.17, 1.5, 0.35, 0.085
_MAX_AREA = 6000
_MEAN_COLUMNS = 3


def draw_heat_maps(
    maps: AttentionMaps,
    kind: str,
    layer: int | None = None,
    head: int | Literal["mean"] | None = None,
) -> Figure:
    """Returns a figure of one kind of attention.

    Args:
        maps: The weights and their labels.
        kind: A key of `TITLES`.
        layer: The layer to draw, from 1; all by default.
        head: The head to draw, from 1, or `mean` for the mean over the heads; all by default.
    """
    if kind not in TITLES:
        raise UserError(f"kind must be one of {', '.join(TITLES)}, not {kind!r}.")
    weights, is_mean = getattr(maps, kind), head == "mean"
    if head == "mean":
        weights, head = weights.mean(axis=1, keepdims=True), None
    layers = _select_numbers(f"{kind} layer", layer, weights.shape[0])
    heads = _select_numbers("head", head, weights.shape[1])
    panels = [[(layer, head) for head in heads] for layer in layers]
    if is_mean:  # One head is left, so the layers go side by side.
        panels = [
            [(layer, 1) for layer in layers[start : start + _MEAN_COLUMNS]]
            for start in range(0, len(layers), _MEAN_COLUMNS)
        ]
    fonts, (rows, columns) = _resolve_fonts(maps.get_labels(kind))
    cell = max(_CELL_SIZE, _MIN_PANEL_SIZE / max(len(rows), len(columns)))
    panel_width, panel_height = max(cell * len(columns), _MIN_PANEL_SIZE), cell * len(rows)
    x_stride, y_stride = panel_width + _GAP, panel_height + _GAP
    left, bottom = (0.4 + _CHARACTER_WIDTH * max(map(len, labels)) for labels in (rows, columns))
    width = max(left + len(panels[0]) * x_stride + 0.7, 4)
    height = bottom + len(panels) * y_stride + 0.5
    if width * height > _MAX_AREA:
        size = f"{width:.0f} by {height:.0f} inches"
        raise UserError(f"A figure of {size} is too large. Choose a --layer, a --head, or both.")

    figure = Figure(figsize=(width, height), dpi=100)
    figure.suptitle(f"{TITLES[kind]}: rows attend to columns", y=1 - 0.12 / height, size=10)
    # Labels are user text: a dollar sign must not start mathtext.
    style: dict[str, Any] = {"fontfamily": fonts, "fontsize": _FONT_SIZE, "parse_math": False}
    for y, panel_row in enumerate(reversed(panels)):
        for x, (layer, head) in enumerate(panel_row):
            origin = (left + x * x_stride) / width, (bottom + y * y_stride) / height
            axes = figure.add_axes((*origin, panel_width / width, panel_height / height))
            panel = weights[layer - 1, head - 1]
            image = axes.imshow(
                panel, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest"
            )
            axes.set_title(
                f"layer {layer}, " + ("mean of heads" if is_mean else f"head {head}"),
                fontsize=_FONT_SIZE,
                y=1,
                pad=4,
            )
            x_labels, y_labels = columns if y == 0 else [], rows if x == 0 else []
            axes.set_xticks(range(len(x_labels)), x_labels, rotation=90, **style)
            axes.set_yticks(range(len(y_labels)), y_labels, **style)
    colorbar = figure.add_axes((1 - 0.75 / width, origin[1], 0.15 / width, panel_height / height))
    figure.colorbar(image, cax=colorbar).ax.tick_params(labelsize=_FONT_SIZE)
    return figure


def _select_numbers(name: str, number: int | None, count: int) -> Sequence[int]:
    if number is not None and not 1 <= number <= count:
        raise UserError(f"There is no {name} {number}. Choose from 1 to {count}.")
    return range(1, count + 1) if number is None else [number]


def _resolve_fonts(labels: Sequence[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Returns installed fonts that cover `labels`, and `labels` with code points for the rest."""
    # SentencePiece's space symbol is drawn so low that it seems to belong to the next label.
    labels = [[label.replace("▁", "␣") for label in axis] for axis in labels]
    missing = {ord(character) for axis in labels for label in axis for character in label}
    families = []
    # The "Last Resort" font maps every character to a placeholder glyph.
    installed = {font.name for font in font_manager.fontManager.ttflist if font.weight == 400}
    for family in [_DEFAULT_FONT, *sorted(name for name in installed if "Last Resort" not in name)]:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        if covered := missing & font_manager.get_font(path).get_charmap().keys():
            families.append(family)
            missing -= covered
        if not missing:
            break
    escapes = {code: f"<{code:04X}>" for code in missing}
    return families, [[label.translate(escapes) for label in axis] for axis in labels]
