"""Reads the rows of an XLSX workbook's visible sheets."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from jaxformer.data.cells import Row
from jaxformer.data.containers import check_archive
from jaxformer.errors import UserError

_MAX_ROWS = 2**20  # The format's limit.
_PROLOG_BYTES = 2**16


@contextmanager
def open_sheets(path: Path) -> Iterator[dict[str, Callable[[], Iterator[Row]]]]:
    """Yields, by sheet title, a function that streams the sheet's non-empty rows."""
    import openpyxl

    with _report_errors(path), warnings.catch_warnings(action="ignore"):
        check_archive(path, str(path))
        _refuse_document_types(path)
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        yield {sheet.title: partial(_read_rows, path, sheet) for sheet in sheets}


def _read_rows(path: Path, sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
    with _report_errors(path):
        for number, row in enumerate(sheet.iter_rows(max_row=_MAX_ROWS), 1):
            values = (None if cell.data_type == "e" else cell.value for cell in row)
            cells = ["" if value is None else unescape(str(value)) for value in values]
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Row(number, cells)


def _refuse_document_types(path: Path) -> None:
    """openpyxl has its own XML parser, and no valid workbook declares entities."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                prolog = member.read(_PROLOG_BYTES).replace(b"\0", b"")
            if name.endswith((".xml", ".rels")) and b"<!DOCTYPE" in prolog:
                raise UserError(f"{path}: {name!r} has a DOCTYPE, which can declare XML entities.")


@contextmanager
def _report_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # openpyxl has no exception type for a damaged file.
        cause = getattr(error, "strerror", None) or f"it is not a valid XLSX file ({error!r})"
        raise UserError(f"Cannot read {path}: {cause}.") from error
