"""Reads sentence pairs from the rows of a TSV, CSV or XLSX file."""

import ast
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from jaxformer.data.cells import Row, read_cells
from jaxformer.data.columns import Selection, parse_language_code
from jaxformer.data.json_records import extract_pair
from jaxformer.data.layout import (
    ATTRIBUTION,
    SAMPLE_ROWS,
    Layout,
    detect_header_layout,
    detect_headerless_layout,
    get_modal_width,
    make_columns_error,
)
from jaxformer.data.lines import NumberedPair, get_suffix
from jaxformer.data.workbook import open_sheets
from jaxformer.errors import UserError
from jaxformer.languages import normalize_language, strip_column_words

logger = logging.getLogger(__name__)

DELIMITERS = {".tsv": "\t,;|", ".csv": ",;\t|", ".txt": "\t"}


def read_delimited(path: Path, selection: Selection, encoding: str) -> Iterator[NumberedPair]:
    samples = {
        delimiter: list(islice(read_cells(path, encoding, delimiter, lenient=True), SAMPLE_ROWS))
        for delimiter in DELIMITERS[get_suffix(path)]
    }
    delimiter, layout = _detect_layout(path, samples, selection)
    rows = read_cells(path, encoding, delimiter, has_header=bool(layout.header))
    checked = _check_rows(path, _skip_header(rows, layout), samples[delimiter], layout, delimiter)
    yield from _select_pairs(path, checked, layout, selection)


def read_workbook(path: Path, selection: Selection, _encoding: str) -> Iterator[NumberedPair]:
    """Reads every sheet whose header names both columns, or else the only sheet with any rows."""
    with open_sheets(path) as sheets:
        samples = {title: list(islice(read(), SAMPLE_ROWS)) for title, read in sheets.items()}
        samples = {title: rows for title, rows in samples.items() if rows}
        if not samples:
            raise UserError(f"{path} is empty: it contains no sentences.")
        layouts = {t: detect_header_layout(path, rows, selection) for t, rows in samples.items()}
        if not any(layouts.values()):
            title, rows = next(iter(samples.items()))
            if len(samples) > 1:
                raise make_columns_error(path, rows, selection, f" in the sheets {[*samples]}")
            layouts[title] = detect_headerless_layout(path, rows, selection)
        for title, layout in layouts.items():
            if layout:
                yield from _select_pairs(
                    path, _skip_header(sheets[title](), layout), layout, selection
                )
            else:
                logger.warning(f"{path}: sheet {title!r} is skipped: no header names both columns.")


def _detect_layout(
    path: Path, samples: dict[str, list[Row]], selection: Selection
) -> tuple[str, Layout]:
    if not any(samples.values()):
        raise UserError(f"{path} is empty: it contains no sentences.")
    for delimiter, rows in samples.items():
        if layout := detect_header_layout(path, rows, selection):
            # Tatoeba's attribution column may have no name.
            width = max(layout.width, get_modal_width(rows) if delimiter == "\t" else 0)
            return delimiter, layout._replace(width=width)
    # Without a header: tabs if there are any, or else the one delimiter that gives two columns.
    candidates = [key for key, rows in samples.items() if get_modal_width(rows) >= 2]
    if "\t" in candidates:
        candidates = ["\t"]
    elif not (selection.source_column or (selection.allows_terms and len(candidates) == 1)):
        candidates = [key for key in candidates if {len(row.cells) for row in samples[key]} == {2}]
    if len(candidates) != 1:
        raise make_columns_error(path, next(iter(samples.values())), selection)
    return candidates[0], detect_headerless_layout(path, samples[candidates[0]], selection)


def _skip_header(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    header = layout.header or Row(0, [])
    return (row for row in rows if row.line > header.line and row.cells != header.cells)


def _check_rows(
    path: Path, rows: Iterable[Row], sample: list[Row], layout: Layout, delimiter: str
) -> Iterator[Row]:
    """Refuses a row whose cells may have been shifted by a delimiter inside a sentence."""
    end = max(layout.columns) + 1
    # In `Yes, please.,Ja.` the space marks punctuation, unless the file pads its delimiters.
    sample = [row for row in sample if len(row.cells) > 1]
    is_padded = 2 * sum(_is_fully_padded(row) for row in sample) > len(sample)
    credited = [row for row in sample if any(map(ATTRIBUTION.search, row.cells[end : end + 1]))]
    ends_with_attribution = layout.width == end + 1 and 2 * len(credited) > len(sample)
    for row in rows:
        if len(row.cells) > end:
            has_text = any(c.strip() and not ATTRIBUTION.search(c) for c in row.cells[end:])
            if has_text and len(row.cells) > layout.width:
                problem = f"{len(row.cells)} columns where the table has {layout.width}"
            elif has_text and ends_with_attribution:
                problem = f"column {end + 1} has text where other rows have an attribution"
            elif not is_padded and any(index <= end for index in row.padded_columns):
                problem = f"a {delimiter!r} before a space splits a sentence into columns"
            else:
                problem = ""
            if problem:
                raise UserError(
                    f"{path}, line {row.line:,}: {problem}. Remove the stray {delimiter!r}, "
                    "or quote the sentence that contains it."
                )
        yield row


def _is_fully_padded(row: Row) -> bool:
    return 0 < len(row.padded_columns) >= sum(bool(cell.strip()) for cell in row.cells[1:])


def _select_pairs(
    path: Path, rows: Iterable[Row], layout: Layout, selection: Selection
) -> Iterator[NumberedPair]:
    languages = [normalize_language(code) for code in selection.languages]
    has_languages = all(map(strip_column_words, selection.languages))
    parse_code = lru_cache(maxsize=256)(parse_language_code)
    for line, cells, _ in rows:
        texts = [cells[column] if column < len(cells) else "" for column in layout.columns]
        if layout.code_columns and has_languages and any(texts):
            codes = [cells[column] if column < len(cells) else "" for column in layout.code_columns]
            if (stated := [*map(parse_code, codes)]) == languages[::-1] != languages:
                texts.reverse()
            elif stated != languages:
                raise UserError(
                    f"{path}, line {line:,}: the language columns have {[c[:30] for c in codes]}, "
                    f"not {selection.source} and {selection.target}. Keep one language pair."
                )
        if len(texts) == 1:
            yield line, *extract_pair(_parse_dict_literal(texts[0]), selection, path, line)
        else:
            yield line, texts[0], texts[1]


def _parse_dict_literal(cell: str) -> object:
    """Hugging Face datasets writes a translation into one cell, as a Python dict literal."""
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(cell)
    return None
