"""Text with inline markup, as document formats exchange it with `Translator.translate_segments`."""

from typing import Literal, NamedTuple


class Tag(NamedTuple):
    """Refers to markup that the document format keeps. The translator sees only its position."""

    kind: Literal["open", "close", "word", "marker"]
    """`open` and `close` enclose translatable text, as `<b>` and `</b>` do. `word` is read as a
    word of the sentence, as inline code is. `marker` is not read, as `<br>` or a bookmark."""
    id: int
    """Unique within a segment, except that `open` and its `close` share one."""


Segment = list[str | Tag]
"""A paragraph, heading or cell: unescaped text, and well-nested tags."""
