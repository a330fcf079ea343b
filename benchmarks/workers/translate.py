"""Times any library's translator. Each `with_*` module has a `load_translator`."""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any, NamedTuple

from benchmarks.workers.timing import get_seconds_since_launch, wait_at_gate

MIN_SECONDS = 1.0
"""A shorter pass is repeated, and the median taken."""
WARMUP_LINE_COUNT = 16
TRIAL_STRIDE = 4


class Output(NamedTuple):
    texts: list[Any]
    """None for each line that was skipped."""
    token_fraction: float = 1.0
    """The fraction of the source tokens that was translated."""


class LoadedTranslator(NamedTuple):
    translate: Callable[..., Output]
    """Takes lines and a beam size; a peer's also takes `batch_size`."""
    get_device_memory: Callable[[], dict[str, float]] = dict


def get_max_length(source_length: int) -> int:
    """Returns jaxformer's default limit. The peers apply it per batch, by its longest line."""
    return 2 * source_length + 10


def time_file(
    library: str,
    lines: list[str],
    beam: int,
    is_trial: bool,
    batch_size: int | None = None,
    batch_sizes: list[int] | None = None,
    single_line_stride: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Times the passes after the first. A trial accepts a long first pass: peers compile nothing.

    With `batch_sizes`, a peer makes a first pass with each, and continues with the fastest.
    With `single_line_stride`, the lines at that stride are also translated alone, untimed.
    """
    translator = _load_translator(library, settings)
    translate = partial(translator.translate, lines, beam)
    result: dict[str, Any] = {"startup_seconds": get_seconds_since_launch()}
    if batch_sizes:
        translator.translate(lines[:WARMUP_LINE_COUNT], beam, batch_size=WARMUP_LINE_COUNT)
        wait_at_gate()
        passes = {size: _time_call(partial(translate, batch_size=size)) for size in batch_sizes}
        result["seconds_by_batch_size"] = {size: passes[size][0] for size in passes}
        batch_size = result["best_batch_size"] = min(passes, key=lambda size: passes[size][0])
    if batch_size:
        translate = partial(translate, batch_size=batch_size)
    if batch_sizes:
        first_seconds, output = passes[batch_size]
    else:
        first_seconds, output = _time_call(translate)
        if single_line_stride:
            pairs = list(zip(lines, output.texts, strict=True))[::single_line_stride]
            matches = [translator.translate([line], beam).texts == [text] for line, text in pairs]
            result["single_lines"] = {"count": len(matches), "equal_count": sum(matches)}
        wait_at_gate()
    durations = [first_seconds] if is_trial and first_seconds >= MIN_SECONDS else []
    while sum(durations) < MIN_SECONDS:
        durations.append(_time_call(translate)[0])
    result["value"] = median(durations) / output.token_fraction
    result["first_pass_seconds"] = first_seconds / output.token_fraction
    return result | output._asdict() | translator.get_device_memory()


def time_sentences(
    library: str, lines: list[str], is_trial: bool, **settings: Any
) -> dict[str, float]:
    translate = _load_translator(library, settings).translate
    startup_seconds = get_seconds_since_launch()
    calls = [partial(translate, [line], 1) for line in lines[:: TRIAL_STRIDE if is_trial else 1]]
    first, second = ([_time_call(call)[0] for call in calls] for _ in range(2))
    return {
        "value": 1000 * median(second),
        "first_pass_seconds": sum(first),
        "startup_seconds": startup_seconds,
    }


def _load_translator(library: str, settings: dict[str, Any]) -> LoadedTranslator:
    return import_module(f"benchmarks.workers.with_{library}").load_translator(**settings)


def _time_call(translate: Callable[[], Output]) -> tuple[float, Output]:
    start_time = time.perf_counter()
    output = translate()
    return time.perf_counter() - start_time, output
