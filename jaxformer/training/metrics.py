"""Writes a run's metrics as metrics.jsonl, TensorBoard events and curves.png."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from jaxformer.files import write_bytes_atomically, write_file_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MetricsLine = dict[str, float]

EVENTS_SUFFIX = ".jaxformer"
"""Distinguishes our event files from those of other programs."""
_MAX_DIRECTION_CURVES = 8


class MetricsWriter:
    def __init__(self, directory: Path, step: int) -> None:
        """Resumes at `step`, and drops later lines, since their steps will run again."""
        self._directory, self._path = directory, directory / "metrics.jsonl"
        self._lines = [line for line in _read_lines(self._path) if line["step"] <= step]
        self._write_lines()
        events_directory = directory.absolute() / "tensorboard"
        events_directory.mkdir(exist_ok=True)
        for path in events_directory.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}"):
            path.unlink()
        # SummaryWriter's thread would die on a full disk, and block training.
        self._events = EventsWriter(str(events_directory / "events"), EVENTS_SUFFIX)
        for line in self._lines:
            self._write_event(line)

    def append(self, line: MetricsLine) -> None:
        self._lines.append(line)
        with suppress(OSError):  # `flush` writes the line again, and there all hosts can fail.
            with self._path.open("a") as file:
                file.write(json.dumps(line) + "\n")
            self._write_event(line)
            self._events.flush()

    def flush(self) -> None:
        self._write_lines()
        with write_file_atomically(self._directory / "curves.png") as path:
            plot_curves(self._lines).savefig(path, format="png", dpi=110)

    def close(self) -> None:
        with suppress(OSError):
            self._events.close()

    def _write_lines(self) -> None:
        text = "".join(json.dumps(line) + "\n" for line in self._lines)
        write_bytes_atomically(self._path, text.encode())

    def _write_event(self, line: MetricsLine) -> None:
        values = [Summary.Value(tag=tag, simple_value=line[tag]) for tag in line if tag != "step"]
        event = Event(wall_time=time.time(), step=int(line["step"]), summary=Summary(value=values))
        self._events.write_event(event)


def format_direction_scores(line: MetricsLine) -> str:
    """Returns `; en-de 31.0, de-en 35.2` for a multilingual validation, and "" for any other."""
    scores = [f"{name} {line[key]:.1f}" for key, name in _get_direction_keys(line).items()]
    return f"; {', '.join(scores)}" if scores else ""


def _get_direction_keys(line: MetricsLine) -> dict[str, str]:
    return {key: key.partition("/")[2] for key in line if key.startswith("val_bleu/")}


def _read_lines(path: Path) -> list[MetricsLine]:
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):  # A crash or a full disk truncated the line.
            lines.append(json.loads(text))
    return lines


def plot_curves(lines: list[MetricsLine]) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    def get_series(name: str) -> tuple[list[float], list[float]]:
        selected = [line for line in lines if name in line]
        return [line["step"] for line in selected], [line[name] for line in selected]

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    loss_axes, bleu_axes = figure.subplots(1, 2, sharex=True)
    loss_axes.plot(*get_series("loss"), label="training (with label smoothing and dropout)")
    loss_axes.plot(*get_series("val_loss"), "o-", markersize=4, label="validation")
    bleu_axes.plot(*get_series("val_bleu"), "o-", markersize=4, color="C1", label="mean")
    directions = {key: name for line in lines for key, name in _get_direction_keys(line).items()}
    if 0 < len(directions) <= _MAX_DIRECTION_CURVES:
        for index, (key, name) in enumerate(directions.items(), 2):
            bleu_axes.plot(*get_series(key), linewidth=1, color=f"C{index}", label=name)
        bleu_axes.legend(frameon=False, loc="lower right")
    loss_axes.legend(frameon=False, loc="upper right")
    for axes, title in ((loss_axes, "Loss per token"), (bleu_axes, "Validation BLEU")):
        axes.set(title=title, xlabel="update", xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.grid(alpha=0.3)
    return figure
