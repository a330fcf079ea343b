"""The result of translating a line, and the warnings about it."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

logger = logging.getLogger(__name__)

MAX_WARNINGS_PER_MESSAGE = 10
REPAIRS = "upper_case", "unknown_token", "number", "beam", "chunks", "fragments", "memory"


class Candidate(NamedTuple):
    text: str
    score: float | None
    """`log_prob` with the length penalty applied; for a split line, the mean over its segments."""
    log_prob: float | None
    """Both numbers are None for a line that was passed through untranslated."""


class Translation(NamedTuple):
    line: int
    source: str
    candidates: list[Candidate]
    """The `n_best` candidates, best first."""
    split: bool = False
    """Whether the line was translated in several segments."""
    too_long: bool = False
    """Whether a sentence exceeded `block_size` and was split into chunks."""
    capped: bool = False
    """Whether the best translation reached the maximum length."""
    suspect: bool = False
    """Whether the model looped, or was far too long or short, with a beam too."""
    protected: tuple[str, ...] = ()
    """The source text of each protected span."""
    repairs: tuple[str, ...] = ()
    """Those of `REPAIRS` that the best translation needed."""
    sentences: tuple[tuple[str, str], ...] = ()
    """The source and the best translation of each sentence."""

    @property
    def text(self) -> str:
        return self.candidates[0].text

    @property
    def score(self) -> float | None:
        return self.candidates[0].score


class LineWarnings:
    """Logs each message for its first `MAX_WARNINGS_PER_MESSAGE` lines, and counts the rest."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def log_line(self, line_number: int, message: str) -> None:
        self._counts[message] += 1
        if self._counts[message] <= MAX_WARNINGS_PER_MESSAGE:
            logger.warning(f"Line {line_number:,}: {message}")

    def log_summary(self) -> None:
        for message, count in self._counts.items():
            if (omitted := count - MAX_WARNINGS_PER_MESSAGE) > 0:
                logger.warning(f"{omitted:,} more line{'s' * (omitted > 1)}: {message}")


def log_warnings(translations: Iterable[Translation]) -> Iterator[Translation]:
    """Yields `translations`, and logs those that are `too_long`, `capped` or `suspect`."""
    warnings = LineWarnings()
    for result in translations:
        if result.too_long:
            warnings.log_line(result.line, "too long for the model, so translated in chunks.")
        if result.capped:
            warnings.log_line(result.line, "the translation hit max_length and may be truncated.")
        elif result.suspect:
            warnings.log_line(result.line, "the model's output was degenerate, even with a beam.")
        yield result
    warnings.log_summary()
