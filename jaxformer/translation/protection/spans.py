"""A span is replaced by one private-use character, its reference, until translation is done.

Sentence splitting, whitespace normalization and case changes therefore cannot damage it.
"""

import re
from typing import Literal, NamedTuple

from jaxformer.errors import UserError
from jaxformer.translation.markup import Segment, Tag

_FIRST_REFERENCE, _LAST_REFERENCE = 0xF0000, 0x10FFFF
REFERENCE_RANGE = f"{chr(_FIRST_REFERENCE)}-{chr(_LAST_REFERENCE)}"
REFERENCE = re.compile(f"[{REFERENCE_RANGE}]")
UNSPACED_SCRIPTS = r"\p{Han}\p{Hira}\p{Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
WORD_CHARACTER = rf"(?:(?![{UNSPACED_SCRIPTS}])[\p{{L}}\p{{M}}\p{{N}}])"
"""For the `regex` module: a letter, mark or digit of a script that has spaces between words."""

Kind = Literal["word", "positional", "number", "symbol", "term", "open", "close", "marker"]
ZERO_WIDTH_KINDS = "open", "close", "marker"
"""The model never sees these. `tags.py` puts them into the finished translation."""


class Surrogate(NamedTuple):
    """Stands for a span: the model reads `shown`, and its output must contain `expected`."""

    shown: str
    expected: str


class Span(NamedTuple):
    kind: Kind
    """`positional` spans, such as `%s`, keep their order. A `symbol` is no part of the grammar."""
    source: str
    """The text that the span replaced; empty for a document's tag."""
    output: str | Tag
    surrogates: tuple[Surrogate, ...] = ()
    """Natural forms to try before the generic placeholders."""


class SpanTable:
    """The spans of one paragraph, by reference."""

    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}

    def __getitem__(self, reference: str) -> Span:
        return self.spans[reference]

    def add_span(self, span: Span) -> str:
        """Returns a new reference to `span`."""
        if _FIRST_REFERENCE + len(self.spans) > _LAST_REFERENCE:
            raise UserError(f"A paragraph has more than {len(self.spans):,} tags and placeholders.")
        reference = chr(_FIRST_REFERENCE + len(self.spans))
        self.spans[reference] = span
        return reference

    def restore_source(self, text: str) -> str:
        return REFERENCE.sub(lambda match: self[match[0]].source, text) if self.spans else text

    def restore_segment(self, text: str) -> Segment:
        """Replaces each reference in `text` with its span's output."""
        groups: list[list[str] | Tag] = [[]]
        for index, part in enumerate(re.split(f"({REFERENCE.pattern})", text)):
            output = self[part].output if index % 2 else part
            if isinstance(output, Tag):
                groups += [output, []]
            elif isinstance(group := groups[-1], list):
                group.append(output)
        parts = (group if isinstance(group, Tag) else "".join(group) for group in groups)
        return [part for part in parts if part]

    def restore_text(self, text: str) -> str:
        """`restore_segment` without a document's tags."""
        if not self.spans:
            return text
        return "".join(part for part in self.restore_segment(text) if isinstance(part, str))
