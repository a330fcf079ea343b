"""Reads text files and streams as normalized lines. All text input goes through this module.

Only a line feed ends a line. Other Unicode line breaks count as whitespace, so that aligned files
stay aligned.
"""

import codecs
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

from jaxformer.errors import UserError

MAX_LINE_CHARACTERS = 100_000
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")

NumberedLine = tuple[int, str]
NumberedPair = tuple[int, str, str]
"""A line number, a source and a target."""

_BLOCK_BYTES = 1 << 16
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ENCODING_HINT = "Set its encoding, such as cp1252 or utf-16, with --encoding or data.encoding."


def clean_line(text: str) -> str:
    """Normalizes `text`: NFC, no BOM or surrogates, and whitespace collapsed and stripped."""
    if not text.isprintable():
        text = replace_invalid_characters(text)
    return " ".join(unicodedata.normalize("NFC", text).split())


def replace_invalid_characters(text: str) -> str:
    """Removes BOMs, and replaces surrogates, which UTF-8 cannot encode."""
    return _SURROGATE.sub("\ufffd", text.replace("\ufeff", ""))


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yields the normalized lines of a plain or compressed file."""
    return map(clean_line, read_raw_lines(path, encoding))


def read_aligned(source: Path, target: Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """Yields the line pairs of two files, then raises `UserError` if their line counts differ."""
    sides = (enumerate(read_lines(path, encoding), 1) for path in (source, target))
    return (pair[1:] for pair in zip_aligned(source, target, *sides))


def zip_aligned(
    source: Path, target: Path, sources: Iterable[NumberedLine], targets: Iterable[NumberedLine]
) -> Iterator[NumberedPair]:
    """Pairs the lines of two files, then raises `UserError` if their counts differ."""
    source_count = target_count = 0  # Up to the last non-blank line of each file.
    lengths_differ = False
    for count, (left, right) in enumerate(zip_longest(sources, targets), 1):
        source_count = count if left and left[1] else source_count
        target_count = count if right and right[1] else target_count
        if left is None or right is None:
            lengths_differ = True
        else:
            yield left[0], left[1], right[1]
    if lengths_differ and source_count != target_count:
        raise UserError(
            f"{source} has {source_count:,} lines but {target} has {target_count:,}. "
            "Each line of one must be the translation of the same line of the other."
        )


def read_raw_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yields the lines of a plain or compressed file without normalizing them."""
    with open_binary(path) as stream:
        yield from split_lines(stream, str(path), encoding)


def read_blocks(path: Path, encoding: str) -> Iterator[str]:
    """Yields the text of a plain or compressed file in blocks, for formats without lines."""
    with open_binary(path) as stream:
        yield from _decode_blocks(stream, str(path), encoding)


@contextmanager
def open_binary(path: Path) -> Iterator[BinaryIO]:
    """Opens a plain or compressed file, and converts the block's read errors to `UserError`."""
    from xopen import xopen

    try:
        # xopen detects the format from the magic bytes if the extension is unknown.
        with xopen(path, "rb", threads=0) as stream:
            yield stream
    except _get_read_error_types() as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or truncated ({error})"
        raise UserError(f"Cannot read {path}: {cause}.") from error


def get_suffix(path: Path) -> str:
    """Returns the lower-case extension of `path`, ignoring that of its compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def _get_read_error_types() -> tuple[type[Exception], ...]:
    """Returns the exceptions of a failed read; each decompressor defines its own."""
    import xopen

    optional = (("isal_zlib", "error"), ("zlib_ng", "error"), ("zstd", "ZstdError"))
    backend_errors = (
        getattr(getattr(xopen, module, None), name, OSError) for module, name in optional
    )
    return (OSError, EOFError, zlib.error, lzma.LZMAError, *backend_errors)


def split_lines(stream: BinaryIO, name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Yields each raw line of `stream` as soon as it arrives. Errors cite `name`."""
    line_count, remainder = 0, ""
    for text in _decode_blocks(stream, name, encoding):
        *lines, remainder = (remainder + text).split("\n")
        for line in lines:
            line_count += 1
            if len(line) > MAX_LINE_CHARACTERS:
                raise _make_long_line_error(name, line_count)
            yield line
        if len(remainder) > MAX_LINE_CHARACTERS:
            _check_line_endings(name, line_count, remainder)
            raise _make_long_line_error(name, line_count + 1)
    _check_line_endings(name, line_count, remainder)
    if remainder.lstrip("\ufeff"):
        yield remainder


def _decode_blocks(stream: BinaryIO, name: str, encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(normalize_encoding(encoding))()
    read = getattr(stream, "read1", stream.read)  # read1 does not wait for a full block.
    line = 1
    while True:
        block = read(_BLOCK_BYTES)
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(encoding, "replace").count("\n")
            raise UserError(
                f"{name}, line {line:,}: not valid {encoding}. {_ENCODING_HINT}"
            ) from error
        # UTF-16 without a BOM can decode as UTF-8 in which every other character is NUL.
        if line == 1 and "\0\n" in text.replace("\n\0", "\0\n") and text.count("\0") > 3:
            raise UserError(f"{name}, line 1: NUL bytes are not text. {_ENCODING_HINT}")
        line += text.count("\n")
        yield text
        if not block:
            return


def normalize_encoding(encoding: str) -> str:
    """Returns the canonical codec name of `encoding`, or raises `UserError` if it is unknown."""
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(
            f"Unknown text encoding {encoding!r}. Give --encoding or data.encoding a name "
            "such as utf-8, cp1252 or utf-16."
        ) from None
    return codecs.lookup(encoding).name


def _check_line_endings(name: str, lines_before: int, text: str) -> None:
    if not lines_before and "\r" in text.strip():
        raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")


def _make_long_line_error(name: str, line: int) -> UserError:
    return UserError(
        f"{name}, line {line:,}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
        "Put one sentence or paragraph on each line."
    )
