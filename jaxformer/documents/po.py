"""gettext catalogues. Babel parses them; new translations are spliced into the source lines."""

import gettext
import re
from typing import Any, NamedTuple

from babel import UnknownLocaleError
from babel.messages import Catalog, Message
from babel.messages.plurals import get_plural
from babel.messages.pofile import PoFileError, PoFileParser, escape

from jaxformer.documents.base import (
    Document,
    Lines,
    RenderContext,
    choose_language,
    decode_text,
    join_parts,
    splice_parts,
)
from jaxformer.documents.po_strings import MessageString
from jaxformer.errors import UserError

_MAX_PLURAL_FORMS = 10
_CHARSET = re.compile(rb'^(?:msgstr )?"[^\n]{0,500}?Content-Type:[^\n]*?charset=([\w.:-]+)', re.M)
_LINE = re.compile(r'(?:(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?)\s*)?("(?:[^"\\]|\\.)*+")')
_RARE_ESCAPE = re.compile(r"\\\\|\\(?:[abfv]|0?[0-3][0-7](?![0-7])|x[01][0-9a-fA-F])")
_NEXT_KEYWORDS = {
    "": ("msgctxt", "msgid"),
    "msgctxt": ("msgid",),
    "msgid": ("msgstr", "msgid_plural"),
    "msgid_plural": ("msgstr[N]",),
    "msgstr": ("msgctxt", "msgid"),
    "msgstr[N]": ("msgstr[N]", "msgctxt", "msgid"),
}


class _MessageList(Catalog):
    """Collects messages as they are; `Catalog` would rewrite the header and merge duplicates."""

    num_plurals = _MAX_PLURAL_FORMS

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[Message] = []

    def __setitem__(self, id: Any, message: Message) -> None:
        self.messages.append(message)


class _Entry(NamedTuple):
    translations: list[str]
    strings: list[MessageString]
    """The singular, and the plural if there is one."""
    msgstr_lines: range
    flags: set[str]
    flags_line: int
    """The index of the `#,` line, or of the line that a new one precedes."""


class PoDocument(Document):
    def __init__(self, data: bytes, name: str, encoding: str | None) -> None:
        super().__init__(name)
        declared = match[1].decode() if (match := _CHARSET.search(data)) else "CHARSET"
        # gettext's tools reject a byte order mark, so the output has none.
        _, self._text = decode_text(data, name, encoding or declared.replace("CHARSET", ""))
        self._lines = Lines(self._text)
        self._header: _Entry | None = None
        self._entries: list[_Entry] = []
        self._has_translations = False
        for message in self._parse_messages():
            entry = self._locate_entry(message)
            if not message.id and not message.context:
                self._header = entry
                continue
            self._has_translations |= any(entry.translations)
            if not all(entry.translations):
                sources = [message.id] if isinstance(message.id, str) else message.id
                entry.strings.extend(MessageString(s, entry.flags, self.segments) for s in sources)
                self._entries.append(entry)
        if self._has_translations and (language := self._get_field("Language")):
            self.existing_languages.add(language.partition("@")[0])

    def _parse_messages(self) -> list[Message]:
        lines, previous = [], ""
        for number, line in enumerate(map(str.strip, self._lines.texts), 1):
            if line and not line.startswith("#"):
                # Babel accepts unterminated strings, and keywords in any order.
                match = _LINE.fullmatch(line)
                keyword = re.sub(r"\d", "N", match[1] or "") if match else ""
                if not match or (keyword and keyword not in _NEXT_KEYWORDS[previous]):
                    raise UserError(
                        f"{self.name}, line {number:,}: expected "
                        f"{' or '.join(_NEXT_KEYWORDS[previous])} and a quoted string."
                    )
                previous = keyword or previous
                line = f"{match[1] or ''} {_RARE_ESCAPE.sub(_decode_escape, match[2])}".strip()
            lines.append("" if line.startswith("#") else line)
        if previous in ("msgctxt", "msgid", "msgid_plural"):
            raise UserError(f"{self.name} is truncated: its last entry has no msgstr.")
        catalog = _MessageList()
        try:
            PoFileParser(catalog, abort_invalid=True).parse(lines)
        except PoFileError as error:
            cause = str(error).rpartition(" on ")[0][:100]
            raise UserError(f"{self.name}, line {error.lineno + 1:,}: {cause!r}.") from None
        return catalog.messages

    def _locate_entry(self, message: Message) -> _Entry:
        texts, start = self._lines.texts, (message.lineno or 1) - 1
        msgstr_lines: list[int] = []
        for index in range(start + 1, len(texts)):
            line = texts[index].lstrip()
            if line.startswith("msgstr") or (msgstr_lines and line.startswith('"')):
                msgstr_lines.append(index)
            elif line and msgstr_lines:
                break
        while message.context is not None and not texts[start].lstrip().startswith("msgctxt"):
            start -= 1
        flags: set[str] = set()
        flags_line = start
        while start and (line := texts[start - 1].strip())[:1] in ("#", "") and line[:2] != "#~":
            start -= 1
            if line.startswith("#,"):
                flags |= {flag.strip() for flag in line[2:].split(",")}
            if line.startswith("#,") or (line.startswith("#|") and not flags):
                flags_line = start
        form_count = sum(texts[index].lstrip().startswith("msgstr") for index in msgstr_lines)
        forms = [message.string] if isinstance(message.string, str) else message.string or []
        lines = range(msgstr_lines[0], msgstr_lines[-1] + 1)
        return _Entry(list(forms[:form_count]), [], lines, flags, flags_line)

    def _get_field(self, name: str) -> str:
        header = self._header.translations[0] if self._header else ""
        match = re.search(f"^{name}:(.*)$", header, re.MULTILINE | re.IGNORECASE)
        return match[1].strip() if match else ""

    def _render(self, context: RenderContext) -> bytes:
        declared = self._get_field("Language")
        language = choose_language(declared, context.target_language.replace("-", "_"))
        rule = self._get_field("Plural-Forms")
        if not (self._has_translations or declared == language) or not _parse_plural_rule(rule):
            rule = _get_plural_rule(language)
        counts = _parse_plural_rule(rule) or []
        replacements = [self._write_header(language, rule)]
        for entry in self._entries:
            forms = self._translate_forms(entry, counts, context)
            keywords = [f"msgstr[{index}]" for index in range(len(forms))]
            fields = zip(keywords if len(entry.strings) > 1 else ["msgstr"], forms, strict=True)
            replacements.append(self._replace_msgstr(entry, list(fields)))
            if "fuzzy" not in entry.flags:
                line, offset = (
                    self._lines.texts[entry.flags_line],
                    self._lines.starts[entry.flags_line],
                )
                if entry.flags:
                    offset += line.index("#,") + 2
                flag = " fuzzy," if entry.flags else f"#, fuzzy{self._lines.newline}"
                replacements.append((offset, offset, flag))
        return join_parts(splice_parts(self._text, replacements), context).encode()

    def _translate_forms(
        self, entry: _Entry, counts: list[list[int]], context: RenderContext
    ) -> list[str]:
        """Returns each `msgstr` of `entry`. `counts` lists the numbers that select each form."""
        singular, plural = entry.strings[0], entry.strings[-1]
        if singular is plural:
            return [singular.render(context)]
        # Russian's first form also serves 21, so "One file" would be wrong there.
        shows_count = len(singular.directives) == len(plural.directives)
        existing = entry.translations + [""] * len(counts)
        forms = []
        for index, numbers in enumerate(counts):
            is_singular = 1 in numbers and 2 not in numbers and (shows_count or max(numbers) == 1)
            forms.append(existing[index] or (singular if is_singular else plural).render(context))
        return forms + list(filter(None, existing[len(counts) :]))

    def _write_header(self, language: str, rule: str) -> tuple[int, int, str]:
        header = original = self._header.translations[0] if self._header else ""
        fields = {
            "Language": language,
            "Content-Type": "text/plain; charset=UTF-8",
            "Plural-Forms": rule,
        }
        for name, value in fields.items():
            if value and self._get_field(name).lower() != value.lower():
                line = f"{name}: {value}"
                pattern = re.compile(f"^{name}:.*$", re.MULTILINE | re.IGNORECASE)
                header, count = pattern.subn(line.replace("\\", "\\\\"), header)
                header = header if count else f"{header.rstrip()}\n{line}\n".lstrip()
        if self._header is None:
            lines = ['msgid ""', *_format_field("msgstr", header), "", ""]
            return 0, 0, self._lines.newline.join(lines)
        if header == original:
            return 0, 0, ""
        return self._replace_msgstr(self._header, [("msgstr", header)])

    def _replace_msgstr(self, entry: _Entry, fields: list[tuple[str, str]]) -> tuple[int, int, str]:
        text = self._lines.newline.join(line for field in fields for line in _format_field(*field))
        first, last = entry.msgstr_lines[0], entry.msgstr_lines[-1]
        return self._lines.starts[first], self._lines.ends[last], text


def _decode_escape(match: re.Match) -> str:
    """Decodes the escapes of control characters, which Babel would leave as they are."""
    return match[0] if match[0] == "\\\\" else match[0].encode().decode("unicode_escape")


def _format_field(keyword: str, text: str) -> list[str]:
    lines = [
        re.sub("[\0-\x1f]", lambda match: f"\\{ord(match[0]):03o}", escape(line))
        for line in re.findall(r".*\n|.+", text)
    ]
    return [f"{keyword} {lines[0]}"] if len(lines) == 1 else [f'{keyword} ""', *lines]


def _get_plural_rule(language: str) -> str:
    try:
        return get_plural(language).plural_forms if language else get_plural("en").plural_forms
    except (UnknownLocaleError, ValueError):
        return get_plural("en").plural_forms


def _parse_plural_rule(rule: str) -> list[list[int]] | None:
    """Returns the numbers below 200 that select each form, or None if `rule` is invalid."""
    if not (match := re.match(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)", rule)):
        return None
    try:
        forms = list(map(gettext.c2py(match[2].strip()), range(200)))  # type: ignore[attr-defined]
    except (ValueError, ZeroDivisionError):
        return None
    return [[n for n, form in enumerate(forms) if form == index] for index in range(int(match[1]))]
