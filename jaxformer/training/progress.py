"""What training reports after each update, and how a progress bar shows it."""

from typing import NamedTuple

from jaxformer.runtime.progress import ProgressMeter


class Progress(NamedTuple):
    step: int
    total_steps: int
    epoch: float
    loss: float | None = None
    tokens_per_second: float | None = None


def show_progress(meter: ProgressMeter, progress: Progress) -> None:
    meter.total = progress.total_steps
    if progress.loss is not None:
        detail = f"epoch {progress.epoch:.1f}  loss {progress.loss:.2f}"
        if progress.tokens_per_second:
            detail += f"  {progress.tokens_per_second:,.0f} tokens/s"
        meter.update(progress.step, detail)
