"""Groups lines into batches: large enough to sort by length, small enough to bound memory."""

from collections.abc import Callable, Iterable, Iterator, Sized
from threading import Condition, Thread
from typing import TypeVar

from jaxformer.data.lines import MAX_LINE_CHARACTERS, clean_line, replace_invalid_characters
from jaxformer.errors import UserError
from jaxformer.runtime.allocator import release_freed_memory

MAX_BATCH_LINES = 4096
MAX_BATCH_CHARACTERS = 1_000_000
_BATCH_TIMEOUT_SECONDS = 0.005

Lines = str | Iterable[str]
T = TypeVar("T", bound=Sized)


def check_lines(lines: Lines, first_line: int = 1) -> Iterator[str]:
    """Validates `lines`. A string is one line; other items lose their trailing whitespace."""
    for number, line in enumerate([lines] if isinstance(lines, str) else lines, first_line):
        if not isinstance(line, str):
            raise UserError(f"Line {number:,} is {type(line).__name__}, not a string.")
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"Line {number:,} has {len(line):,} characters, over the limit of "
                f"{MAX_LINE_CHARACTERS:,}. Pass one sentence or paragraph per line."
            )
        line = line if line.isascii() else replace_invalid_characters(line)
        yield line if isinstance(lines, str) else line.rstrip()


def clean_lines(lines: Lines, first_line: int = 1) -> Iterator[str]:
    """Validates and normalizes `lines` as `read_lines` does for a file."""
    return map(clean_line, check_lines(lines, first_line))


def make_batches(lines: Iterable[T], count_characters: Callable = len) -> Iterator[list[T]]:
    """Yields `lines` in batches that end at `MAX_BATCH_LINES` or `MAX_BATCH_CHARACTERS`."""
    batch, character_count = [], 0
    for line in lines:
        batch.append(line)
        character_count += count_characters(line)
        if _is_batch_full(batch, character_count):
            yield batch
            batch, character_count = [], 0
            release_freed_memory()  # Otherwise heap fragmentation grows over a long file.
    if batch:
        yield batch


class StreamingBatcher:
    """Yields the lines that have arrived so far, for a producer that may wait for their results.

    A thread reads one batch ahead, so a fast producer still gets full batches.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        self._condition = Condition()
        self._batch: list[str] = []
        self._character_count, self._eof = 0, False
        self._error: Exception | None = None
        Thread(target=self._read_lines, args=(lines,), daemon=True).start()

    def __iter__(self) -> Iterator[list[str]]:
        while batch := self._take_batch():
            yield batch
        if self._error:
            raise self._error

    def _take_batch(self) -> list[str]:
        with self._condition:
            self._condition.wait_for(lambda: self._batch or self._eof)
            self._condition.wait_for(lambda: self._is_full() or self._eof, _BATCH_TIMEOUT_SECONDS)
            batch, self._batch, self._character_count = self._batch, [], 0
            self._condition.notify()
        return batch

    def _read_lines(self, lines: Iterable[str]) -> None:
        try:
            for line in lines:
                with self._condition:
                    while self._is_full():
                        self._condition.wait()
                    self._batch.append(line)
                    self._character_count += len(line)
                    if len(self._batch) == 1 or self._is_full():
                        self._condition.notify()
        except Exception as error:
            self._error = error
        with self._condition:
            self._eof = True
            self._condition.notify()

    def _is_full(self) -> bool:
        return _is_batch_full(self._batch, self._character_count)


def _is_batch_full(batch: Sized, character_count: int) -> bool:
    return len(batch) >= MAX_BATCH_LINES or character_count >= MAX_BATCH_CHARACTERS
