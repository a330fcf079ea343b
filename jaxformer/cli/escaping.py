"""Shows control characters as text, so that a corpus or a model cannot control the terminal."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def escape_control_characters(text: str) -> str:
    r"""Writes all but tabs and line endings as in `\u001b`, which is also valid inside JSON."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class EscapingWriter:
    """A text stream that escapes the control characters that are written to it."""

    def __init__(self, stream: IO[str]) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(escape_control_characters(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.stream.writelines(map(escape_control_characters, lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def escape_stdout() -> Iterator[None]:
    """Escapes whatever a command prints. `open_output` exempts results that go to no terminal."""
    sys.stdout = writer = EscapingWriter(sys.stdout)
    try:
        yield
    finally:
        if sys.stdout is writer:  # After a broken pipe, Typer's own wrapper must stay.
            sys.stdout = writer.stream
