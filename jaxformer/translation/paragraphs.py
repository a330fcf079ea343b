"""Parses a line or a document's segment into masked sentences and the layout around them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import regex

from jaxformer.data.lines import clean_line
from jaxformer.languages import LanguagePair
from jaxformer.translation.markup import Segment, Tag
from jaxformer.translation.protection.characters import CharacterFilter
from jaxformer.translation.protection.glossary import Glossary
from jaxformer.translation.protection.patterns import mask_patterns
from jaxformer.translation.protection.spans import (
    REFERENCE,
    UNSPACED_SCRIPTS,
    ZERO_WIDTH_KINDS,
    Span,
    SpanTable,
)
from jaxformer.translation.segmentation import get_separator, has_dotted_ordinals, split_sentences

_LINE_BREAK = re.compile(r"((?:\r?\n[^\S\r\n]*)+)")
_OTHER_BREAK = re.compile(r"\r(?!\n)|[\v\f\x1c-\x1e\x85\u2028\u2029]")
"""These count as spaces, so that a file's output has as many lines for every reader."""
# A zero-width space separates the words of some unspaced scripts.
_INVISIBLE = regex.compile(rf"[\xad\u2060\ufeff]|(?<![{UNSPACED_SCRIPTS}])\u200b")
_LIST_MARKER = r"[-*•·>]|#{1,6}|\(?(?:\d{1,3}|[a-z])\)|\[[\d:.]+\]|\d+(?:\.\d+)+\.(?= [A-Z])"
_LEADING_TEXT = {
    False: re.compile(rf"(?:(?:{_LIST_MARKER}|\d{{1,3}}\.) )+"),
    True: re.compile(rf"(?:(?:{_LIST_MARKER}) )+"),
}
"""By whether the language writes ordinals with a full stop, as in `1. Mai`."""
_LEADER_DOTS = re.compile(r"(?<![. ]) ?(?:\. ?){4,}+(?:\d{0,5}|[ivxl]{1,6})$")
_NAME_ENDING = re.compile(r"(?:\b[A-Z]\w+|^\S+ \S+)\.$")
_BLOCK_TAG = re.compile(r"</?(?:d[dlt]|div|h[1-6]|li|[ou]l|option|p|t[dhr]|table|title)\b", re.I)


class Part(NamedTuple):
    separator: str
    """The whitespace that precedes the part in the translation."""
    text: str
    is_literal: bool = False
    """Whether the text is copied, as a list marker is."""


class Paragraph(NamedTuple):
    text: str
    """The whole source, with its spans masked."""
    parts: list[Part]
    table: SpanTable
    tags: list[tuple[int, str]]
    """Each zero-width span's reference, after the count of visible characters that precede it."""
    trailing_space: str


class ParagraphParser:
    """Masks a paragraph's spans, and splits it at line breaks and between sentences.

    Args:
        languages: The source decides the sentence boundaries, and the target what joins sentences.
        characters: Finds the text that the tokenizer would lose. With None, nothing is protected.
        split: Whether to split lines into sentences.
        glossary: The terms to mask.
        memory: Translations by their source. A line that it has is not split.
    """

    def __init__(
        self,
        languages: LanguagePair,
        characters: CharacterFilter | None,
        split: bool,
        glossary: Glossary | None,
        memory: Mapping[str, str],
    ) -> None:
        self._language, self._separator = languages.source, get_separator(languages.target)
        self.characters, self._split = characters, split
        self._glossary, self.memory = glossary, memory
        self._leading_text = _LEADING_TEXT[has_dotted_ordinals(languages.source)]

    def parse_line(self, line: str, has_prefix: bool) -> Paragraph:
        text = clean_line(line) if self.memory else ""
        if text in self.memory and not REFERENCE.search(text):  # The line's tags included.
            indentation = line[: len(line) - len(line.lstrip())]
            return Paragraph(text, [Part(indentation, text)], SpanTable(), [], "")
        return self.parse_segment([line], has_prefix)

    def parse_segment(self, segment: Segment, has_prefix: bool = False) -> Paragraph:
        """With `has_prefix`, a list marker is not split off, so that the prefix comes first."""
        table = SpanTable()
        text = "".join(self._mask_item(item, table) for item in segment)
        if self.characters:
            text = mask_patterns(text, table)
        text = text if text.isprintable() else _OTHER_BREAK.sub(" ", text)
        paragraph = Paragraph(text, [], table, [], text[len(text.rstrip()) :])
        body = text.strip()
        indentation = text[: len(text.rstrip()) - len(body)]
        rows = [indentation, *(_LINE_BREAK.split(body) if "\n" in body else [body])]
        character_count = 0
        for separator, row in zip(rows[::2], rows[1::2], strict=True):
            row = clean_line(row)
            if table.spans:
                row, tags = _extract_tags(row, table)
                paragraph.tags.extend((character_count + n, reference) for n, reference in tags)
                character_count += len("".join(row.split()))
            for block in row.split("\n"):
                first, *others = self._split_row(block.strip(), table, has_prefix)
                paragraph.parts.extend([first._replace(separator=separator), *others])
                separator = " " * block.endswith(" ")
        return paragraph

    def _mask_item(self, item: str | Tag, table: SpanTable) -> str:
        if isinstance(item, Tag):
            return table.add_span(Span(item.kind, "", item))
        if item.isascii():
            return item
        item = _INVISIBLE.sub("", item) if self.characters else item
        return REFERENCE.sub(lambda match: table.add_span(Span("symbol", match[0], match[0])), item)

    def _split_row(self, row: str, table: SpanTable, has_prefix: bool) -> list[Part]:
        if self.memory and table.restore_source(row) in self.memory:
            return [Part("", row)]
        if self.characters is None:
            return self._split_sentences(row, "")
        head = None if has_prefix else self._leading_text.match(row)
        start = head.end() if head else 0
        tail = _LEADER_DOTS.search(row, start) if ".." in row or ". ." in row else None
        parts = [Part("", row[: start - 1], is_literal=True)] if head else []
        parts += self._split_sentences(
            row[start : tail.start() if tail else None], " " * bool(head)
        )
        return [*parts, Part(" " * (tail[0][0] == " "), tail[0].strip(), True)] if tail else parts

    def _split_sentences(self, text: str, separator: str) -> list[Part]:
        first, *others = split_sentences(text, self._language) if self._split else [text]
        parts = [Part(separator, first)]
        for other in others:
            # The split may be inside a name, such as Newtonsoft.Json, which must get no space.
            previous = parts[-1].text
            is_name = _NAME_ENDING.search(previous[-40:]) and previous[-20:] + other[:20] in text
            parts.append(Part("" if is_name else self._separator, other))
        return parts

    def mask_sentence(
        self, text: str, table: SpanTable, is_upper_case: bool
    ) -> tuple[str, str, str]:
        """Masks terms and lossy text. Returns the leading symbols, the rest, and trailing ones."""
        if self._glossary:
            text = self._glossary.mask_terms(text, table, is_upper_case)
        if self.characters:
            text = self.characters.mask_lossy_text(text, table)
        if not table.spans:
            return "", text, ""
        symbols = " " + "".join(
            key for key in REFERENCE.findall(text) if table[key].kind == "symbol"
        )
        end = len(text.rstrip(symbols))
        start = min(len(text) - len(text.lstrip(symbols)), end)
        return text[:start], text[start:end], text[end:]


def _extract_tags(row: str, table: SpanTable) -> tuple[str, list[tuple[int, str]]]:
    """Returns `row` without its zero-width spans, and their positions. A block tag leaves a LF."""
    pieces, tags, position, character_count = [], [], 0, 0
    for match in REFERENCE.finditer(row):
        if (kind := table[match[0]].kind) in ZERO_WIDTH_KINDS:
            piece = row[position : match.start()]
            character_count += len(piece) - piece.count(" ")
            tags.append((character_count, match[0]))
            position = match.end()
            # A marker between two words, such as a line break, separates them.
            is_break = kind == "marker" and row[position : position + 1].isalnum()
            is_break &= not piece.endswith(("(", '"', "“"))
            pieces.append(
                piece + ("\n" if _BLOCK_TAG.match(table[match[0]].source) else " " * is_break)
            )
    text = ("".join(pieces) + row[position:]).strip()
    return re.sub(r"\s{2,}", lambda match: "".join(sorted(set(match[0]), reverse=True)), text), tags
