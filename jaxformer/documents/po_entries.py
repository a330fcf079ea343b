"""Parses the entries of a gettext catalogue with Babel, and finds the lines of each."""

import re
from typing import Any, NamedTuple

from babel.messages import Catalog, Message
from babel.messages.pofile import PoFileParser, escape

from jaxformer.errors import UserError

_LINE = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?|)\s*("(?:[^"\\]|\\.)*+")')
_RARE_ESCAPE = re.compile(r"\\\\|\\(?:[abfv]|0?[0-3][0-7](?![0-7])|x[01][0-9a-fA-F])")
# The kinds of line that may follow each kind. `"` continues a string, and `#` is a comment.
_NEXT_LINES = {
    "#": ("msgid", "msgctxt", "#"),
    "msgctxt": ("msgid", '"'),
    "msgid": ("msgstr", "msgid_plural", '"'),
    "msgid_plural": ("msgstr[N]", '"'),
    "msgstr": ("msgid", "msgctxt", "#", '"'),
    "msgstr[N]": ("msgid", "msgctxt", "msgstr[N]", "#", '"'),
}


class Entry(NamedTuple):
    sources: list[str]
    """The `msgid`, and the `msgid_plural` if there is one."""
    translations: list[str]
    is_header: bool
    msgstr_lines: range
    flags: set[str]
    flags_line: int
    """The index of the `#,` line, or of the line that a new one precedes."""


class _MessageList(Catalog):
    """Collects messages as they are; `Catalog` would rewrite the header and merge duplicates."""

    num_plurals = 10

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[Message] = []

    def __setitem__(self, id: Any, message: Message) -> None:
        self.messages.append(message)


def parse_entries(lines: list[str], name: str) -> list[Entry]:
    """Returns the entries that are not obsolete, or raises `UserError`."""
    lines, catalog = [line.strip() for line in lines], _MessageList()
    PoFileParser(catalog, abort_invalid=True).parse(_validate_lines(lines, name))
    return [_locate_entry(message, lines) for message in catalog.messages]


def format_field(keyword: str, text: str) -> list[str]:
    """Returns the lines of `keyword` with the quoted and escaped `text`."""
    lines = [
        re.sub("[\0-\x1f]", lambda match: f"\\{ord(match[0]):03o}", escape(line))
        for line in re.findall(r".*\n|.+", text)
    ]
    return [f"{keyword} {lines[0]}"] if len(lines) == 1 else [f'{keyword} ""', *lines]


def _validate_lines(lines: list[str], name: str) -> list[str]:
    """Returns `lines` without comments. Babel accepts unterminated strings and any order."""
    output, previous = [], "#"
    for number, line in enumerate(lines, 1):
        match = _LINE.fullmatch(line)
        kind = re.sub(r"\d", "N", match[1] or '"') if match else "#" * line.startswith("#")
        if line and kind not in _NEXT_LINES[previous]:
            expected = _NEXT_LINES[previous][0]
            raise UserError(f"{name}, line {number:,}: expected {expected} and a quoted string.")
        previous = kind if kind in _NEXT_LINES else previous
        output.append(f"{match[1]} {_RARE_ESCAPE.sub(_decode_escape, match[2])}" if match else "")
    if "#" not in _NEXT_LINES[previous]:
        raise UserError(f"{name} is truncated: its last entry has no msgstr.")
    return output


def _decode_escape(match: re.Match) -> str:
    """Decodes the escapes of control characters, which Babel would leave as they are."""
    return match[0] if match[0] == "\\\\" else match[0].encode().decode("unicode_escape")


def _locate_entry(message: Message, lines: list[str]) -> Entry:
    start = (message.lineno or 1) - 1
    msgstr_lines: list[int] = []
    for index in range(start + 1, len(lines)):
        if lines[index].startswith("msgstr") or (msgstr_lines and lines[index].startswith('"')):
            msgstr_lines.append(index)
        elif lines[index] and msgstr_lines:
            break
    while message.context is not None and not lines[start].startswith("msgctxt"):
        start -= 1
    flags: set[str] = set()  # Babel's are guesses from the text.
    flags_line = start
    while start and (line := lines[start - 1])[:1] in ("#", "") and line[:2] != "#~":
        start -= 1
        if line.startswith("#,"):
            flags |= {flag.strip() for flag in line[2:].split(",")}
        if line.startswith("#,") or (line.startswith("#|") and not flags):
            flags_line = start
    sources = [message.id] if isinstance(message.id, str) else list(message.id)
    forms = [message.string] if isinstance(message.string, str) else list(message.string or [])
    form_count = sum(lines[index].startswith("msgstr") for index in msgstr_lines)
    is_header = sources == [""] and message.context is None
    span = range(msgstr_lines[0], msgstr_lines[-1] + 1)
    return Entry(sources, forms[:form_count], is_header, span, flags, flags_line)
