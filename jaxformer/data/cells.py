"""Splits the lines of a CSV or TSV file into cells."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxformer.data.lines import read_raw_lines
from jaxformer.errors import UserError

MARKDOWN_FENCE = re.compile(r"(```|~~~)[`~]* ?\w*")

_QUOTED_CELL = re.compile(r'(?<![^\t])"((?:[^"]|"")*+)"(?![^\t\n])')


class Row(NamedTuple):
    line: int
    """The line number at which the row starts."""
    cells: list[str]
    padded_columns: tuple[int, ...] = ()
    """The indices of a CSV row's unquoted cells that follow a delimiter and a space."""


def read_cells(
    path: Path, encoding: str, delimiter: str, *, has_header: bool = False, lenient: bool = False
) -> Iterator[Row]:
    """Yields the non-empty rows. `lenient` ignores quoting errors, for delimiter detection."""
    record: list[str] = []  # The raw lines of the current row.

    def record_lines() -> Iterator[str]:
        for line in _read_table_lines(path, encoding):
            record.append(line)
            yield line

    lines = record_lines()
    is_quoted = delimiter != "\t" or (not lenient and _uses_csv_quoting(path, encoding, has_header))
    if is_quoted:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=not lenient)
    else:
        if lenient:  # The header may be quoted, but an unmatched quote must not merge lines.
            lines = (_QUOTED_CELL.sub(r"\1", line) for line in lines)
        reader = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    line = 1
    try:
        for cells in reader:
            text = "".join(cells).strip()
            if text and not (text == cells[0].strip() and MARKDOWN_FENCE.fullmatch(text)):
                yield Row(line, cells, _find_padded_columns("".join(record), delimiter))
            record.clear()
            line = reader.line_num + 1
    except csv.Error as error:
        if not lenient:
            raise UserError(
                f"{path}, line {line:,}: a quoted cell is malformed ({error}). "
                'Put quotes around the whole cell, and write each quote inside it as "".'
            ) from error


def _find_padded_columns(record: str, delimiter: str) -> tuple[int, ...]:
    if delimiter == "\t" or delimiter + " " not in record:
        return ()
    cells = re.sub(r' *"[^"]*"', '"', record).split(delimiter)
    return tuple(i for i, cell in enumerate(cells) if i and cell[:1] == " " and cell.strip())


def _read_table_lines(path: Path, encoding: str) -> Iterator[str]:
    for line in read_raw_lines(path, encoding):
        yield line.lstrip("\ufeff").replace("\r", " ").rstrip(" ") + "\n"


def _uses_csv_quoting(path: Path, encoding: str, has_header: bool) -> bool:
    """Returns whether the quotes in a TSV file are CSV quoting rather than part of the text.

    They are if every quote belongs to a well-formed cell, and the quoting follows a known style.
    """
    has_escapes = has_bare_text = has_bare_comma = has_extra_quotes = False
    record, tab_count = "", 0
    for line in _read_table_lines(path, encoding):
        if not record and MARKDOWN_FENCE.fullmatch(line.strip()):
            continue
        record += line
        if record.count('"') % 2:  # A multi-line cell continues, or a quote is unmatched.
            if len(record) > csv.field_size_limit():
                return False
            continue
        quoted, bare = _QUOTED_CELL.findall(record), _QUOTED_CELL.sub("", record)
        record_tabs = bare.count("\t")
        spans_cells = any("\t" in cell and ("\n" in cell or not record_tabs) for cell in quoted)
        changes_width = record != line and tab_count and record_tabs != tab_count
        if '"' in bare or spans_cells or changes_width:
            return False
        has_escapes = has_escapes or any(char in cell for cell in quoted for char in '"\t\n')
        has_extra_quotes = has_extra_quotes or any("," not in cell for cell in quoted)
        has_bare_text = has_bare_text or any(map(str.isalpha, bare))
        has_bare_comma = has_bare_comma or "," in bare
        record, tab_count = "", record_tabs or tab_count
    # Some programs quote every cell; Excel also quotes exactly those with a comma.
    is_excel_style = has_header and not (has_extra_quotes or has_bare_comma)
    return not record and (has_escapes or not has_bare_text or is_excel_style)
