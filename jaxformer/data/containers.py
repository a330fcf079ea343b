"""Opens untrusted XML documents and zip archives within fixed resource limits."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from jaxformer.errors import UserError

if TYPE_CHECKING:
    from lxml import etree

MAX_ARCHIVE_BYTES = 2**30
MAX_ARCHIVE_MEMBERS = 10_000
MAX_COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 2**24  # small archives may be highly repetitive

# No file or URL is opened, and libxml2's limits on depth, text size and expansion stay on.
_PARSER_OPTIONS: dict[str, Any] = {
    "resolve_entities": False,
    "load_dtd": False,
    "no_network": True,
    "huge_tree": False,
}


def parse_xml(data: bytes, name: str) -> "etree._ElementTree":
    """Parses `data`, keeping comments and CDATA sections. `name` is for error messages."""
    from lxml import etree

    try:
        tree = etree.parse(io.BytesIO(data), etree.XMLParser(strip_cdata=False, **_PARSER_OPTIONS))
    except etree.XMLSyntaxError as error:
        raise _describe_syntax_error(error, name) from None
    _refuse_entity_declarations(tree, name)
    return tree


def stream_xml(file: IO[bytes], name: str, tags: tuple[str, ...]) -> Iterator["etree._Element"]:
    """Yields each complete element named in `tags`, in any namespace, and then frees it."""
    from lxml import etree

    patterns = [f"{{*}}{tag}" for tag in tags]
    try:
        for index, (_, element) in enumerate(
            etree.iterparse(file, tag=patterns, **_PARSER_OPTIONS)
        ):
            if index == 0:
                _refuse_entity_declarations(element.getroottree(), name)
            yield element
            element.clear(keep_tail=True)
            while element.getprevious() is not None and element.getparent() is not None:
                del element.getparent()[0]
    except etree.XMLSyntaxError as error:
        raise _describe_syntax_error(error, name) from None


def check_archive(data_or_path: bytes | str | Path, name: str) -> None:
    """Refuses a damaged, encrypted or oversized zip archive without unpacking it.

    The declared sizes are binding, because `zipfile` never returns more than them.
    """
    file = io.BytesIO(data_or_path) if isinstance(data_or_path, bytes) else data_or_path
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise UserError(
            f"{name} is damaged, password-protected or in another format: {error}."
        ) from None
    if any(member.flag_bits & 1 for member in members):
        raise UserError(f"{name} is password-protected. Save it without a password.")
    if len(members) > MAX_ARCHIVE_MEMBERS:
        raise UserError(
            f"{name} has {len(members):,} archive members; the limit is {MAX_ARCHIVE_MEMBERS:,}."
        )
    unpacked_bytes = sum(member.file_size for member in members)
    packed_bytes = sum(member.compress_size for member in members)
    limit = min(MAX_ARCHIVE_BYTES, max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * packed_bytes))
    if unpacked_bytes > limit:
        raise UserError(
            f"{name} unpacks to {unpacked_bytes / 2**20:,.0f} MiB; the limit for an archive of "
            f"its size is {limit / 2**20:,.0f} MiB. Split it into smaller files."
        )


def _refuse_entity_declarations(tree: "etree._ElementTree", name: str) -> None:
    """Entities are never expanded, so their text would be lost."""
    declarations = tree.docinfo.internalDTD
    if declarations is not None and (entity := next(declarations.iterentities(), None)) is not None:
        raise UserError(
            f"{name} declares the XML entity {entity.name!r}. Entities are not expanded: "
            "replace each with its text and remove the declaration."
        )


def _describe_syntax_error(error: "etree.XMLSyntaxError", name: str) -> UserError:
    if "amplification" in error.msg or "entity reference loop" in error.msg:
        return UserError(f"{name} declares XML entities that expand without bound.")
    return UserError(f"{name} is not well-formed XML: {error.msg!r}")
