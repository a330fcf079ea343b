"""Opens a command's input and output: files, pipes, stdin and stdout."""

import logging
import os
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

from jaxformer.cli.escaping import EscapingWriter
from jaxformer.cli.output_checks import check_not_input, check_replaceable, stat_stream
from jaxformer.data.lines import COMPRESSIONS, normalize_encoding, read_raw_lines, split_lines
from jaxformer.errors import UserError
from jaxformer.files import resolve_path, write_file_atomically
from jaxformer.runtime.signals import interrupt_on_sigterm
from jaxformer.translation.batching import StreamingBatcher, make_batches

logger = logging.getLogger(__name__)

T = TypeVar("T", bound=Hashable)

_CHANGED_INPUT = "{} changed while it was being read. Run the command again once it is complete."


def open_input(path: Path | None, encoding: str) -> tuple[Iterable[list[str]], int | None]:
    """Returns the batches of lines in `path` (None or `-` is stdin), and their count if known."""
    normalize_encoding(encoding)  # Rejects an unknown encoding before the model loads.
    if path is None or str(path) == "-":
        if sys.__stdin__ is None:
            raise UserError("stdin is closed. Pass the text as arguments or with --input.")
        status = stat_stream(sys.stdin)
        lines = _read_stdin(encoding, status.st_size if status else 0)
        return make_batches(lines) if status else StreamingBatcher(lines), None
    if is_pipe(path):
        return StreamingBatcher(read_raw_lines(path, encoding)), None
    lines, line_count = read_twice(lambda: read_raw_lines(path, encoding), str(path))
    return make_batches(lines), line_count


def read_twice(read: Callable[[], Iterator[T]], name: str) -> tuple[Iterator[T], int]:
    """Counts and validates the lines of `read()`, which costs little, then reads them again.

    Returns:
        The second pass, which raises `UserError` if it differs from the first, and the line count.
    """
    line_count = checksum = 0
    for line in read():
        line_count, checksum = line_count + 1, hash((checksum, line))

    def read_again() -> Iterator[T]:
        lines, new_checksum = read(), 0
        for line in islice(lines, line_count):
            new_checksum = hash((new_checksum, line))
            yield line
        if new_checksum != checksum or next(lines, None) is not None:
            raise UserError(_CHANGED_INPUT.format(name))

    return read_again(), line_count


def _read_stdin(encoding: str, initial_size: int) -> Iterator[str]:
    # Unbuffered, since Python cannot exit while a thread blocks in a buffered read.
    stream: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    try:
        yield from split_lines(stream, "stdin", encoding)
    except OSError as error:
        raise UserError(f"Cannot read stdin: {error.strerror or error}.") from error
    if initial_size and os.fstat(stream.fileno()).st_size < initial_size:
        raise UserError(_CHANGED_INPUT.format("stdin"))


def is_pipe(path: Path) -> bool:
    """Returns whether `path` is a FIFO or a device, which cannot be read twice or replaced."""
    return path.is_fifo() or path.is_char_device()


@contextmanager
def open_output(path: Path | None, inputs: Sequence[Path | None] = ()) -> Iterator[IO[str]]:
    """Yields stdout (None or `-`), a stream, or a file that replaces `path` if the block succeeds.

    Within the block, SIGTERM acts as Ctrl-C. Only a terminal gets control characters escaped.

    Raises:
        UserError: If `path` cannot be written, or is stdin, one of `inputs` or a file of a model.
    """
    try:
        with interrupt_on_sigterm(), _open_destination(path, inputs) as file:
            check_not_input(f"--output {path}" if path else "stdout", stat_stream(file), inputs)
            writer: Any = EscapingWriter(file) if file.isatty() else file
            yield writer
    except BrokenPipeError:
        raise  # The reader closed the pipe, as `head` does. Typer exits without a message.
    except OSError as error:
        raise UserError(f"Cannot write {path or 'stdout'}: {error.strerror or error}.") from error


@contextmanager
def _open_destination(path: Path | None, inputs: Sequence[Path | None]) -> Iterator[IO[str]]:
    if path is None or str(path) == "-":
        if sys.__stdout__ is None:
            raise UserError("stdout is closed. Name a file with --output.")
        yield sys.stdout.stream if isinstance(sys.stdout, EscapingWriter) else sys.stdout
        sys.stdout.flush()
        return
    resolved_path = resolve_path(path)
    if (descriptor := _find_descriptor(path)) is not None:
        # A duplicate shares the offset with the shell's other commands, and truncates nothing.
        with os.fdopen(os.dup(descriptor), "w", encoding="utf-8", newline="\n") as file:
            yield file
    elif is_pipe(path):
        with path.open("a", encoding="utf-8", newline="\n") as file:
            yield file
    else:
        check_replaceable(path, inputs)
        with _open_atomically(resolved_path, path.suffix.lower()) as file:
            yield file


def _find_descriptor(path: Path) -> int | None:
    """Returns the file descriptor that `path` names, as /dev/stdout and /dev/fd/3 do, or None."""
    while True:
        name = (path.parent.resolve() / path.name).as_posix()
        if match := re.fullmatch(
            rf"/(?:dev|proc/{os.getpid()}(?:/task/\d+)?)/fd/(\d{{1,9}})", name
        ):
            return int(match[1])
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()


@contextmanager
def _open_atomically(path: Path, suffix: str) -> Iterator[IO[str]]:
    from xopen import xopen

    compression, temporary = suffix[1:] if suffix in COMPRESSIONS else None, None
    try:
        with (
            write_file_atomically(path, keep_partial=True) as temporary,
            xopen(temporary, "wt", threads=0, format=compression, newline="\n") as file,
        ):
            yield file
    finally:
        if temporary and temporary.exists():
            partial = temporary.replace(f"{path}.partial-{os.getpid()}")
            logger.info(f"{path} is unchanged. The completed lines are in {partial}.")
