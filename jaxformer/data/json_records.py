"""Reads sentence pairs from JSON Lines or from a JSON array, one record at a time."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

from jaxformer.data.cells import MARKDOWN_FENCE
from jaxformer.data.columns import Selection, find_columns, get_unique_columns
from jaxformer.data.lines import MAX_LINE_CHARACTERS, NumberedPair, read_blocks, read_raw_lines
from jaxformer.errors import UserError

_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)
_ARRAY_START = re.compile(r"[\s\ufeff]*(```\w*\s*)?\[")
_SEPARATOR = re.compile(r"[\s,]*")


def read_json_records(path: Path, selection: Selection, encoding: str) -> Iterator[NumberedPair]:
    is_array = _ARRAY_START.match(next(read_blocks(path, encoding)))
    for line, record in (_read_array if is_array else _read_lines)(path, encoding):
        yield line, *extract_pair(record, selection, path, line)


def extract_pair(record: object, selection: Selection, path: Path, line: int) -> tuple[str, str]:
    """Returns the two texts of a dict, which may be nested under "translation"."""
    if isinstance(record, dict):
        nested = record.get("translation")
        record = nested if isinstance(nested, dict) else record
        if columns := _find_key_columns(tuple(record), selection):
            values = list(record.values())
            source, target = (values[column] for column in columns)
            if isinstance(source, str | None) and isinstance(target, str | None):
                return source or "", target or ""
    example = json.dumps(dict.fromkeys(selection.names, "..."))
    keys = f"; this one has the keys {list(record)[:8]}" if isinstance(record, dict) else ""
    raise UserError(
        f"{path}, line {line:,}: each line or item needs one JSON object like {example}{keys}."
    )


@lru_cache(maxsize=64)
def _find_key_columns(keys: tuple[str, ...], selection: Selection) -> list[int] | None:
    return get_unique_columns(find_columns([*map(str, keys)], selection))


def _read_lines(path: Path, encoding: str) -> Iterator[tuple[int, object]]:
    for line, text in enumerate(read_raw_lines(path, encoding), 1):
        if (text := text.lstrip("\ufeff").strip()) and not MARKDOWN_FENCE.fullmatch(text):
            try:
                record = _DECODER.decode(text)
            except (ValueError, RecursionError):
                record = None
            yield line, record


def _read_array(path: Path, encoding: str) -> Iterator[tuple[int, object]]:
    blocks = read_blocks(path, encoding)
    prefix, _, text = next(blocks).partition("[")
    line, index = 1 + prefix.count("\n"), 0
    while True:
        start = _SEPARATOR.match(text, index).end()  # type: ignore[union-attr]
        line, index = line + text.count("\n", index, start), start
        if text.startswith("]", start):
            if not any(rest.strip("` \t\r\n") for rest in chain([text[start + 1 :]], blocks)):
                return
            raise UserError(f"{path}, line {line:,}: text follows the end of the JSON array.")
        try:
            record, index = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):  # The item may continue in the next block.
            if len(text) - start > MAX_LINE_CHARACTERS or (block := next(blocks, None)) is None:
                raise UserError(
                    f"{path}, line {line:,}: the JSON array is malformed or truncated, or has an "
                    f"item of more than {MAX_LINE_CHARACTERS:,} characters."
                ) from None
            text, index = text[start:] + block, 0
            continue
        yield line, record
        line += text.count("\n", start, index)
