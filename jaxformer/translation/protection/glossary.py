"""A glossary's terms are spans whose output is the given translation."""

from collections import defaultdict
from collections.abc import Mapping

import regex

from jaxformer.data.lines import clean_line
from jaxformer.errors import UserError
from jaxformer.translation.protection.spans import (
    REFERENCE,
    WORD_CHARACTER,
    Span,
    SpanTable,
    Surrogate,
)

_TOKEN = regex.compile(rf"{WORD_CHARACTER}+|\S")


class Glossary:
    """Matches whole words, the longest term first.

    A term in lower case matches in any case. A term with a capital matches only as it is written
    or in upper case, so that `Apple` leaves `apple` alone.
    """

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._targets: dict[str, str] = {}
        lengths = defaultdict(set)
        for pair in terms.items():
            if not all(isinstance(text, str) and clean_line(text) for text in pair):
                raise UserError(f"A glossary entry needs two non-empty strings, not {pair!r}.")
            source, target = (REFERENCE.sub("", clean_line(text)) for text in pair)
            self._targets[source] = target
            if source.lower() != source:
                self._targets.setdefault(source.upper(), target)
            lengths[_TOKEN.findall(source)[0].lower()].add(len(source))
        self._lengths = {token: sorted(sizes, reverse=True) for token, sizes in lengths.items()}
        """The lengths of the terms, by their first token."""

    def mask_terms(self, text: str, table: SpanTable, is_upper_case: bool) -> str:
        """Replaces each term in the clean sentence `text` with a reference."""
        tokens = list(_TOKEN.finditer(text))
        ends = {token.end() for token in tokens}
        parts, position = [], 0
        for token in tokens:
            start = token.start()
            for length in self._lengths.get(token[0].lower(), ()) if start >= position else ():
                if start + length in ends and (
                    span := self._make_span(text[start : start + length], is_upper_case)
                ):
                    parts += [text[position:start], table.add_span(span)]
                    position = start + length
                    break
        return "".join(parts) + text[position:]

    def _make_span(self, source: str, is_upper_case: bool) -> Span | None:
        if (target := self._targets.get(source)) is None:
            if (target := self._targets.get(source.lower())) is None:
                return None
            if source[0].isupper() and not is_upper_case:
                target = target[0].upper() + target[1:]
        # The model may choose the term itself. If not, it mostly copies it from the source.
        surrogates = (
            Surrogate(source.lower() if is_upper_case else source, target),
            Surrogate(target, target),
        )
        return Span("term", source, target.upper() if is_upper_case else target, surrogates)
