"""Determines a table's header and sentence columns from its first rows, or refuses the table."""

import logging
import re
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from jaxformer.data import columns as headings
from jaxformer.data.cells import Row
from jaxformer.data.columns import Selection, parse_language_code
from jaxformer.errors import UserError
from jaxformer.languages import normalize_language

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 30
ATTRIBUTION = re.compile(r"\bCC[- ]?(BY|0)|tatoeba", re.IGNORECASE)

_IDENTIFIER = re.compile(r"(https?://|www\.)\S+|(?=.*[\d_/])[!-~]*[\w/}]", re.ASCII)
_LABEL = re.compile(r"[!-~]*[\w/}]", re.ASCII)
_MAX_LABEL_WORDS, _MAX_TERM_WORDS = 2, 6


class Layout(NamedTuple):
    header: Row | None
    columns: list[int]
    """The source and target column indices, or the index of one column with a dict of both."""
    width: int
    code_columns: tuple[int, ...] = ()
    """Two columns that state, in each row, the languages of `columns`."""


def detect_header_layout(path: Path, rows: list[Row], selection: Selection) -> Layout | None:
    """Returns the layout if one of `rows` names both columns."""
    if _get_numbered_columns(selection):
        return None
    for index, row in enumerate(rows):
        matches = headings.find_columns(row.cells, selection)
        columns = headings.get_unique_columns(matches) or _find_dict_column(rows[index : index + 2])
        if not columns and selection.allows_terms and index == 0:
            columns = headings.find_term_columns(row.cells, selection)
        if columns is None:
            if all(matches):
                raise make_columns_error(path, rows[index:], selection)
            continue
        others = [other for other in rows[index + 1 :] if other.cells != row.cells]
        if {*columns} <= {*_find_code_columns(others, [])} and len(row.cells) > 3:
            return None  # `eng` and `deu` recur in every row, so they are values.
        is_numeric = {_is_numeric(others, column) for column in columns}
        if len(is_numeric) > 1 and len(row.cells) > 2:  # `id` and `no` are language codes too.
            raise make_columns_error(path, rows[index:], selection, ", as one has only numbers")
        for title in rows[:index]:
            if sum(bool(cell.strip()) for cell in title.cells) > 1:
                raise UserError(
                    f"{path}: line {row.line} looks like the header, but line {title.line} above "
                    "it has several columns too. Make the header the first line."
                )
        is_by_role = matches == headings.find_role_columns(row.cells)
        codes = _find_code_columns(others, columns) if is_by_role else ()
        return Layout(row, columns, len(row.cells), codes if len(codes) == 2 else ())
    return None


def detect_headerless_layout(path: Path, rows: list[Row], selection: Selection) -> Layout:
    """Selects the only two columns of text, unless the first row looks like a header."""
    width = get_modal_width(rows)
    full_rows = [row for row in rows if len(row.cells) >= width]
    body = full_rows[1:] or full_rows
    text_columns = [i for i in range(width) if any(map(str.isalpha, "".join(_get_column(body, i))))]
    has_header = _looks_like_header(full_rows, text_columns, selection)
    if numbered := _get_numbered_columns(selection):
        if max(numbered) >= width or min(numbered) < 0 or numbered[0] == numbered[1]:
            raise make_columns_error(path, full_rows, selection)
        return Layout(full_rows[0] if has_header else None, numbered, width)
    columns, codes = text_columns[:2], _find_code_columns(body, []) if width > 2 else ()
    if selection.allows_terms and len(codes) < 2 and _are_terms(full_rows, columns):
        width, codes = max(len(row.cells) for row in rows), ()
    else:
        regular_rows = [row for row in full_rows if len(row.cells) == width]
        columns = _drop_metadata(regular_rows, [i for i in text_columns if i not in codes])
    if has_header or len(columns) != 2 or len(codes) not in (0, 2) or headings.has_names(selection):
        raise make_columns_error(path, full_rows, selection)
    if codes:
        is_reversed = _is_source(body[0].cells[codes[1]], selection)
        codes = codes[::-1] if is_reversed else codes
    else:
        is_reversed = _is_reversed_by_name(path, full_rows, selection)
    columns = columns[::-1] if is_reversed else columns
    logger.info(
        f"{path} has no header: column {columns[0] + 1} is read as {selection.source} "
        f"and column {columns[1] + 1} as {selection.target}."
    )
    return Layout(None, columns, width, codes)


def get_modal_width(rows: list[Row]) -> int:
    """Returns the most common cell count. A tie gives the smaller count, unless that is one."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width > 1, -width), default=0)


def parse_anki_language(path: Path) -> str | None:
    """Returns `de` for `deu.txt`. Tatoeba's Anki exports are so named, and have English first."""
    match = re.fullmatch(r"([a-z]{3})\.txt(\.\w+)?", path.name.lower())
    return parse_language_code(match[1]) if match else None


def make_columns_error(
    path: Path, rows: list[Row], selection: Selection, reason: str = ""
) -> UserError:
    cells = enumerate(rows[0].cells[:8] if rows else [], 1)
    listing = ", ".join(f"{number}: {cell[:30]!r}" for number, cell in cells)
    preview = f" Line {rows[0].line} has the columns {listing}." if rows else ""
    fix = "Name each once in a header line"
    if not selection.allows_terms:
        fix += ", or set data.source_column and data.target_column to their names or numbers"
    source, target = selection.names
    return UserError(
        f"{path}: cannot determine which columns are {source} and {target}{reason}.{preview} {fix}."
    )


def _is_reversed_by_name(path: Path, rows: list[Row], selection: Selection) -> bool:
    """Applies the column order that the file name gives, and refuses one that it contradicts."""
    source, target = map(normalize_language, selection.languages)
    if language := parse_anki_language(path):
        is_export = any(ATTRIBUTION.search(cell) for cell in rows[0].cells[2:])
        if (source, target) == (language, "en") and is_export:
            return True
        if source == language or (is_export and (source, target) != ("en", language)):
            raise make_columns_error(path, rows, selection, f", as its name suggests en-{language}")
    for codes in re.findall(r"(?<![a-z])(?=([a-z]{2,3})[-_2]([a-z]{2,3})\b)", path.name.lower()):
        if [*map(normalize_language, codes)] == [target, source]:
            raise make_columns_error(path, rows, selection, f", as its name has {target} first")
    return False


def _is_source(code: str, selection: Selection) -> bool:
    return parse_language_code(code) == normalize_language(selection.source)


def _get_numbered_columns(selection: Selection) -> list[int] | None:
    names = selection.names
    return [int(name) - 1 for name in names] if all(map(str.isdecimal, names)) else None


def _get_column(rows: list[Row], index: int) -> list[str]:
    """Returns the non-blank cells of a column."""
    return [text for row in rows for cell in row.cells[index : index + 1] if (text := cell.strip())]


def _is_numeric(rows: list[Row], index: int) -> bool:
    return "".join(_get_column(rows, index)).isdecimal()


def _find_dict_column(rows: list[Row]) -> list[int] | None:
    if len(rows) == 2:
        for column, (name, cell) in enumerate(zip(rows[0].cells, rows[1].cells, strict=False)):
            if name == "translation" and cell.startswith("{"):
                return [column]
    return None


def _find_code_columns(rows: list[Row], excluded: list[int]) -> tuple[int, ...]:
    indices = [index for index in range(get_modal_width(rows)) if index not in excluded]
    columns = {index: _get_column(rows, index) for index in indices}
    return tuple(
        i for i, cells in columns.items() if cells and all(map(parse_language_code, cells))
    )


def _drop_metadata(rows: list[Row], indices: list[int]) -> list[int]:
    """Removes the columns of attributions, URLs, identifiers, and labels beside sentences."""
    columns = {index: _get_column(rows, index) for index in indices}
    columns = {
        index: cells
        for index, cells in columns.items()
        if cells and not (index >= 2 and fmean(bool(ATTRIBUTION.search(c)) for c in cells) > 0.5)
    }
    word_counts = (fmean(len(cell.split()) for cell in cells) for cells in columns.values())
    pattern = _LABEL if max(word_counts, default=0) > _MAX_LABEL_WORDS else _IDENTIFIER
    return [index for index, cells in columns.items() if not all(map(pattern.fullmatch, cells))]


def _are_terms(rows: list[Row], indices: list[int]) -> bool:
    """Returns whether two columns have short terms, so that any later ones are notes."""
    if len(indices) < 2:
        return False
    first, second = (_get_column(rows, index) for index in indices)
    is_identifier = len(first) > 1 and all(map(_IDENTIFIER.fullmatch, first))
    is_label = 2 * len({*first}) <= len({*second})
    return not (is_identifier or is_label) and all(
        fmean(len(c.split()) > _MAX_TERM_WORDS or c.endswith((".", "!", "?")) for c in cells) <= 0.5
        for cells in (first, second)
    )


def _looks_like_header(rows: list[Row], text_columns: list[int], selection: Selection) -> bool:
    first, *others = (row.cells for row in rows)
    texts = [first[index] for index in text_columns]
    if sum(map(headings.is_generic, texts)) >= 2 and len({*map(str.casefold, texts)}) > 1:
        return True
    if len(first) > 3 and _find_code_columns(rows, []):  # Its language codes are then values.
        return False
    if headings.names_different_languages(first, selection):
        return True
    if selection.allows_terms and _are_terms(rows, text_columns[:2]):
        return False
    width = get_modal_width(rows)
    return (
        any(headings.find_columns(first, selection))
        or any(c.isalpha() for i in range(width) if i not in text_columns for c in first[i])
        or (_are_single_words(first) and 2 * sum(map(_are_single_words, others)) < len(others))
    )


def _are_single_words(cells: list[str]) -> bool:
    return all(re.fullmatch(r"\w*( \w)?", cell.strip(), re.ASCII) for cell in cells)
