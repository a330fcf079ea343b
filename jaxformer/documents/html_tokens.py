"""Tokenizes HTML without changing it, and tracks which elements are translated."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import NamedTuple

from jaxformer.documents.base import Part
from jaxformer.documents.flow import Token, collapse_spaces, split_text
from jaxformer.documents.html_attributes import declare_utf8, extract_attributes
from jaxformer.languages import normalize_language
from jaxformer.translation.markup import Segment


def _make_set(names: str) -> frozenset[str]:
    return frozenset(names.split())


_CLOSES_PARAGRAPH = _make_set(
    "address article aside blockquote center dd details dialog div dl dt fieldset figcaption "
    "figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr li main menu nav ol p pre section "
    "summary table ul"
)
_BLOCKS = _CLOSES_PARAGRAPH | _make_set(
    "audio base body canvas caption col colgroup datalist head html iframe legend link meta "
    "noscript object optgroup option script select style tbody td template textarea tfoot th "
    "thead title tr video"
)
_VOID = _make_set("area base br col embed hr img input link meta param source track wbr")
_FOREIGN = _make_set("math svg")
_CODE = _FOREIGN | _make_set("code iframe kbd pre rp rt samp script style textarea tt var xmp")
_SECTIONS = "tbody tfoot thead"
# The start tags that end an element whose end tag is optional.
_ENDED_BY = {
    "p": _CLOSES_PARAGRAPH | _make_set(f"td th tr {_SECTIONS}"),
    "li": _make_set("li"),
    "option": _make_set("option optgroup"),
    "head": _make_set("body"),
    "tr": _make_set(f"tr {_SECTIONS}"),
    **dict.fromkeys(("dd", "dt"), _make_set("dd dt")),
    **dict.fromkeys(("rp", "rt"), _make_set("rp rt")),
    **dict.fromkeys(("td", "th"), _make_set(f"td th tr {_SECTIONS}")),
    **dict.fromkeys(_SECTIONS.split(), _make_set(_SECTIONS)),
}


class _Event(NamedTuple):
    kind: str
    line: int
    column: int
    name: str = ""
    attributes: dict[str, str] = {}  # noqa: RUF012


class _Scanner(HTMLParser):
    """Records where each tag, text and comment starts."""

    CDATA_CONTENT_ELEMENTS = ("script", "style", "textarea", "title", "xmp", "iframe")  # type: ignore[assignment,misc]

    def __init__(self) -> None:
        super().__init__()
        self.events: list[_Event] = []

    def handle_starttag(self, tag: str, attrs: list, kind: str = "start") -> None:
        attributes = {name: value or "" for name, value in reversed(attrs)}
        self.events.append(_Event(kind, *self.getpos(), tag, attributes))

    def handle_startendtag(self, tag: str, attrs: list) -> None:
        self.handle_starttag(tag, attrs, "empty")

    def handle_endtag(self, tag: str) -> None:
        self.events.append(_Event("end", *self.getpos(), tag))

    def handle_data(self, data: str) -> None:
        if not self.events or self.events[-1].kind != "text":
            self.events.append(_Event("text", *self.getpos()))

    def handle_comment(self, data: str) -> None:
        self.events.append(_Event("other", *self.getpos()))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        # Browsers read `<![...>` as a comment; the inherited method fails on most keywords.
        return self.parse_bogus_comment(i)


class _Element(NamedTuple):
    name: str
    is_code: bool
    is_excluded: bool
    """Whether `translate="no"` or an equivalent applies, which covers attributes too."""


class HtmlTokenizer:
    """Tokenizes consecutive pieces of one document. The `source` of a token is a list of parts."""

    def __init__(self, segments: list[Segment]) -> None:
        self._segments, self._language = segments, ""
        self._stack = [_Element("", is_code=False, is_excluded=False)]
        self._open_counts: Counter[str] = Counter()
        self.declares_charset = False
        self.unterminated_line: int | None = None
        """Where a tag, comment or script starts that the last piece did not terminate."""

    @property
    def is_protected(self) -> bool:
        return self._stack[-1].is_code or self._stack[-1].is_excluded

    def tokenize(self, text: str) -> Iterator[Token]:
        scanner = _Scanner()
        # The space flushes the last text. `close` takes quadratic time on unterminated markup.
        scanner.feed(text + " ")
        line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        events = [*scanner.events, _Event("rest", *scanner.getpos())]
        offsets = [line_starts[event.line - 1] + event.column for event in events]
        self.unterminated_line = events[-1].line if text[offsets[-1] :].strip() else None
        for event, start, end in zip(events, [0, *offsets[1:]], [*offsets[1:], None], strict=True):
            if not (source := text[start:end]):
                continue
            if event.kind == "text":
                for token in split_text(source, lambda raw: collapse_spaces(html.unescape(raw))):
                    token.source, token.protected = [token.source], self.is_protected
                    yield token
            elif event.name:
                yield self._convert_tag(event, source)
            elif source.startswith("<?xml"):
                yield Token("boundary", [declare_utf8(source)])
            else:
                yield Token("marker" if event.kind == "other" else "boundary", [source])

    def open_element(self, name: str, attributes: dict[str, str]) -> None:
        while name in _ENDED_BY.get(self._stack[-1].name, ()):
            self.close_element(self._stack[-1].name)
        parent, translate = self._stack[-1], attributes.get("translate", "inherit").lower()
        language = normalize_language(attributes.get("lang") or self._language or "und")
        if name == "html":
            self._language = attributes.get("lang", "")
        is_foreign = bool(self._language) and language != normalize_language(self._language)
        is_excluded = translate not in ("yes", "") and (
            parent.is_excluded
            or translate == "no"
            or "notranslate" in attributes.get("class", "").split()
            or (is_foreign and (name == "blockquote" or name not in _BLOCKS))
        )
        is_code = (parent.is_code or name in _CODE) and translate not in ("yes", "")
        self._stack.append(_Element(name, is_code or name in ("script", "style"), is_excluded))
        self._open_counts[name] += 1

    def close_element(self, name: str) -> None:
        while self._open_counts[name]:
            closed = self._stack.pop().name
            self._open_counts[closed] -= 1
            if closed == name:
                break

    def _convert_tag(self, event: _Event, source: str) -> Token:
        name = event.name
        is_block = name in _BLOCKS and not any(self._open_counts[root] for root in _FOREIGN)
        if event.kind == "end":
            token = Token("end", [source], name=name, protected=self.is_protected)
            self.close_element(name)
        else:
            self.open_element(name, event.attributes)
            parts = self._extract_attributes(event, source)
            token = Token("start", parts, name=name, protected=self.is_protected)
            if event.kind == "empty" or name in _VOID:
                self.close_element(name)
                is_word = name in ("img", "input") and event.attributes.get("type") != "hidden"
                token.kind = "word" if is_word else "break" if name == "br" else "marker"
        if is_block:
            token.kind = "boundary"
        return token

    def _extract_attributes(self, event: _Event, source: str) -> list[Part]:
        name, attributes = event.name, event.attributes
        if name == "meta" and (
            "charset" in attributes or attributes.get("http-equiv", "").lower() == "content-type"
        ):
            source = declare_utf8(source)
            self.declares_charset |= "utf-8" in source.lower()
        if self._stack[-1].is_excluded:
            return [source]
        sets_language = bool(self._language) or name == "html"
        return extract_attributes(source, name, attributes, sets_language, self._segments)
