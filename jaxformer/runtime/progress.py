"""A progress bar for terminals and notebooks, and periodic lines for log files."""

import sys
import time
from contextlib import AbstractContextManager
from datetime import timedelta
from threading import Lock
from typing import Any

BAR_DELAY_SECONDS = 2.0
LOG_INTERVAL_SECONDS = 30.0
NOTEBOOK_INTERVAL_SECONDS = 0.5


def is_notebook() -> bool:
    if "IPython" not in sys.modules:
        return False
    from rich.console import Console

    return Console().is_jupyter


class ProgressMeter(AbstractContextManager["ProgressMeter"]):
    """Shows a progress bar in a notebook or, after a delay, on a terminal; else periodic lines."""

    def __init__(self, unit: str, total: int | None = None, visible: bool = True) -> None:
        self.unit, self.total, self.visible = unit, total, visible
        self._completed, self._lock, self._is_terminal = 0.0, Lock(), sys.stderr.isatty()
        self._start_time = self._last_log_time = time.monotonic()
        self._first_update: tuple[float, float] | None = None  # (time, count) after compilation.
        self._bar: Any = _NotebookBar() if is_notebook() else None

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.visible = False
            if self._bar:
                self._bar.stop()

    def advance(self, count: float) -> None:
        """Adds `count` completed units. Thread-safe."""
        with self._lock:
            self._completed += count
            self.update(self._completed)

    def update(self, completed: float, detail: str = "") -> None:
        """Shows `completed` units in total, followed by `detail`."""
        if not self.visible:
            return
        now = time.monotonic()
        self._first_update = self._first_update or (now, completed)
        if not self._bar and self._is_terminal and now - self._start_time >= BAR_DELAY_SECONDS:
            self._bar = _make_bar()
            self._bar.start()
        if self._bar:
            text = self._format_status(completed, detail, now)
            self._bar.update(0, completed=completed, total=self.total, description=text)
        elif not self._is_terminal and now - self._last_log_time >= LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            print(self._format_status(completed, detail, now), file=sys.stderr)

    def _format_status(self, completed: float, detail: str, now: float) -> str:
        count = f"{completed:,.0f}" + (f"/{self.total:,}" if self.total else "")
        parts = [f"{count} {self.unit}", detail]
        if self.total and (first := self._first_update) and completed > first[1]:
            seconds = max(0, self.total - completed) * (now - first[0]) / (completed - first[1])
            parts.append(f"{timedelta(seconds=round(seconds))} left")
        return "  ".join(filter(None, parts))


class _NotebookBar:
    """Redraws the bar in one output of the cell. Rich's own live display would need ipywidgets."""

    def __init__(self) -> None:
        self._bar, self._last_draw_time = _make_bar(), 0.0
        self._display_handle: Any = None

    def update(self, task: int, **fields: Any) -> None:
        self._bar.update(task, **fields)
        elapsed = time.monotonic() - self._last_draw_time
        if not self._display_handle or elapsed >= NOTEBOOK_INTERVAL_SECONDS:
            self._draw_bar()

    def stop(self) -> None:
        if self._display_handle:
            self._draw_bar()

    def _draw_bar(self) -> None:
        from IPython.display import display

        table, self._last_draw_time = self._bar.make_tasks_table(self._bar.tasks), time.monotonic()
        if self._display_handle:
            self._display_handle.update(table)
        else:
            self._display_handle = display(table, display_id=True)


def _make_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
    stderr = Console(stderr=True)
    bar = Progress(
        *columns, console=stderr, refresh_per_second=4, transient=True, redirect_stdout=False
    )
    bar.add_task("")
    return bar
