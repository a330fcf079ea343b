"""Finds the source and target columns in a table's header."""

import re
from collections.abc import Container, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from jaxformer.data.lines import clean_line
from jaxformer.languages import (
    ROLE_WORDS,
    get_english_name,
    normalize_language,
    strip_column_words,
)

_CODE_WITH_VARIANT = re.compile(r"([a-z]{2,})((?:[-_](?:[a-z]{2}|\d{3}|[a-z]{4}))*)")
_NOTE_HEADING = re.compile(r"((note|comment|remark|description|definition|context)s?|id|pos|#|)")
_MAX_HEADING_WORDS = 5


class Selection(NamedTuple):
    """Specifies which two columns, files or languages of a corpus to read."""

    source: str
    target: str
    source_column: str | None = None
    """A column's name or one-based number, or a file extension. It precedes `source`."""
    target_column: str | None = None
    allows_terms: bool = False
    """Whether the table may be a glossary, whose rows look like headings."""

    @property
    def languages(self) -> tuple[str, str]:
        return self.source, self.target

    @property
    def names(self) -> tuple[str, str]:
        return self.source_column or self.source, self.target_column or self.target


def find_columns(header: Sequence[str], selection: Selection) -> list[list[int]]:
    """Returns the indices of the columns that name the source, and of those that name the target.

    Exact matches take precedence over language names, and those over roles such as `src`.
    """
    cells = [clean_line(cell).casefold() for cell in header]
    columns = [_find_indices(cells, {name.casefold()}) for name in selection.names]
    for side, code in enumerate(selection.languages):
        columns[side] = columns[side] or _find_language(cells, code, selection.languages)
    by_role = find_role_columns(header)
    return by_role if all(by_role) and not all(columns) and not has_names(selection) else columns


def find_role_columns(header: Sequence[str]) -> list[list[int]]:
    """Returns the indices of the columns with names like `Source text`, and like `tgt`."""
    words = [set(re.findall(r"[^\W_]+", c.casefold())) if is_generic(c) else set() for c in header]
    return [[index for index, cell in enumerate(words) if cell & role] for role in ROLE_WORDS]


def find_term_columns(header: Sequence[str], selection: Selection) -> list[int] | None:
    """Resolves a glossary header with generic names, such as `Term, Translation` or `Term, de`."""
    cells = [clean_line(cell).casefold() for cell in header]
    indices = [index for index, cell in enumerate(cells) if not _NOTE_HEADING.fullmatch(cell)]
    source, target = find_columns(header, selection)
    generic = [index for index in indices if is_generic(cells[index])]
    if len(indices) != 2 or not generic or {*generic, *source, *target} != {*indices}:
        return None
    is_reversed = source == indices[1:] or target == indices[:1]
    if not (source or target):
        is_reversed = cells[indices[0]].startswith(("translat", "target", "output"))
    return indices[::-1] if is_reversed else indices


def get_unique_columns(matches: list[list[int]]) -> list[int] | None:
    source, target = matches
    return [*source, *target] if len(source) == len(target) == 1 and source != target else None


def has_names(selection: Selection) -> bool:
    """Returns whether `selection` sets a column to anything but its role, such as `src`."""
    columns = zip((selection.source_column, selection.target_column), ROLE_WORDS, strict=True)
    return any(name and name.casefold() not in role for name, role in columns)


def is_generic(cell: str) -> bool:
    """Returns whether `cell` is a column name without a language, such as `input text`."""
    return bool(re.search("[A-Za-z]{3}", cell)) and not strip_column_words(cell)


def names_different_languages(cells: Sequence[str], selection: Selection) -> bool:
    """Returns whether the cells are short and mention different languages, as headings do."""
    from babel import Locale

    codes = Locale("en").languages
    mentions = set()
    for cell in map(clean_line, cells):
        words = re.findall(r"[^\W_]+", cell.casefold())
        if len(words) > _MAX_HEADING_WORDS or cell.endswith((".", "!", "?")) or "://" in cell:
            continue
        found = {normalize_language(word) for word in words if len(word) > 3} & codes.keys()
        found |= {cell.casefold()} & codes.keys()
        for code in selection.languages:
            if _get_language_names(code, selection.languages) & {*words}:
                found.add(normalize_language(code))
        mentions.add(frozenset(found))
    return len(mentions - {frozenset()}) >= 2


def parse_language_code(text: str) -> str | None:
    """Returns the normalized language if `text` is a known language's code, such as `deu_Latn`."""
    base = _strip_variant(text.strip().casefold())
    is_known = len(base) in (2, 3) and get_english_name(base) != base
    return normalize_language(base) if is_known else None


def _find_language(cells: list[str], code: str, languages: tuple[str, str]) -> list[int]:
    labels = [_get_label(cell) for cell in cells]
    variants = [normalize_language(label, keep_variant=True) for label in labels]
    variant = normalize_language(code, keep_variant=True)
    names = _get_language_names(code, languages)
    return (
        _find_indices(cells, {code.casefold()})
        or ("_" in variant and _find_indices(variants, {variant}))
        or [
            index
            for index, label in enumerate(map(_strip_variant, labels))
            if label in names or parse_language_code(label) in names
        ]
    )


def _get_label(cell: str) -> str:
    """Reduces `German sentences`, `German (formal):` and `Target (German)` to `german`."""
    outside, _, inside = cell.rstrip("):").partition("(")
    return (strip_column_words(outside.strip()) or strip_column_words(inside)).replace(" ", "_")


def _strip_variant(label: str) -> str:
    from babel import Locale

    if not (match := _CODE_WITH_VARIANT.fullmatch(label)):
        return label
    scripts = re.findall("[a-z]{4}", match[2])
    return match[1] if all(name.title() in Locale("en").scripts for name in scripts) else label


def _find_indices(cells: list[str], names: Container[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if cell in names]


@cache
def _get_language_names(code: str, languages: tuple[str, str]) -> set[str]:
    """Returns a language's codes, and its name in English and in both languages of the corpus."""
    from babel import Locale, UnknownLocaleError

    language = normalize_language(code)
    names = {code, language}
    for locale in ("en", *map(normalize_language, languages)):
        with suppress(UnknownLocaleError, ValueError, KeyError):
            names.add(Locale.parse(locale).languages[language])
    return {name.casefold().replace(" ", "_") for name in names}
