"""Reads sentence pairs from one file that holds both languages, in any supported format."""

from collections.abc import Callable, Iterator
from pathlib import Path

from jaxformer.data.columns import Selection
from jaxformer.data.delimited import DELIMITERS, read_delimited, read_workbook
from jaxformer.data.json_records import read_json_records
from jaxformer.data.lines import NumberedPair, clean_line, get_suffix
from jaxformer.data.localization import read_po, read_tmx, read_xliff
from jaxformer.data.segments import read_wmt_xml

READERS: dict[str, Callable[[Path, Selection, str], Iterator[NumberedPair]]] = {
    **dict.fromkeys(DELIMITERS, read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_records),
    **dict.fromkeys((".xliff", ".xlf", ".sdlxliff", ".mqxliff"), read_xliff),
    ".xlsx": read_workbook,
    ".tmx": read_tmx,
    ".po": read_po,
    ".xml": read_wmt_xml,
}
"""By file extension."""


def read_table(path: Path, selection: Selection, encoding: str = "utf-8") -> Iterator[NumberedPair]:
    """Yields the numbered, normalized pairs of a file whose extension is in `READERS`."""
    for line, source, target in READERS[get_suffix(path)](path, selection, encoding):
        yield line, clean_line(source), clean_line(target)
