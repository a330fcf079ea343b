"""Finds the spans that their syntax reveals: code, tags, URLs, paths and placeholders."""

import html
import re

import regex

from jaxformer.translation.protection.spans import (
    REFERENCE,
    REFERENCE_RANGE,
    Kind,
    Span,
    SpanTable,
    Surrogate,
)

MAX_SHOWN_CHARACTERS = 30
"""A model seldom copies a longer span, so it gets a placeholder at once."""

_ANY = REFERENCE_RANGE
_BODY = rf"[^\s<>\"“”„«»`，。、（）{_ANY}]"
# Parentheses belong to a URL or path only in pairs, and the sentence's punctuation never does.
_TAIL = rf"(?:\((?:(?![()]){_BODY})*+\)|(?![()]){_BODY})*(?<![.,;:!?'’*\]])"
_NAME = "[A-Za-z_][A-Za-z0-9_]*+"
_DOMAINS = "com|org|net|edu|gov|info|io|dev|app|eu|de|fr|uk|ch|at|ru|cn|jp|ca|au|tv|co"
_EXTENSIONS = (
    "txt|md|csv|tsv|json|jsonl|xml|html?|css|js|ts|py|sh|cpp|java|ya?ml|toml|ini|cfg|conf|log|pdf"
    "|docx?|xlsx?|pptx?|png|jpe?g|gif|svg|mp[34]|zip|gz|exe|dll"
)
_BRACES = "(?!)"
for _ in range(4):  # A recursive pattern would take quadratic time on unclosed braces.
    _BRACES = rf"\{{(?:[^{{}}\n{_ANY}]|{_BRACES}){{1,200}}+\}}"
_START = "(?<![A-Za-z0-9_])"
_PATTERNS = {
    "code": rf"(?<!`)(?P<ticks>`{{1,3}}+)(?!s\b)[^`\n{_ANY}]{{1,1000}}+"
    rf"(?P=ticks)(?!`|[A-Za-z]{{2}})"
    rf"|<(?P<element>code|kbd|samp|var)\b[^<>{_ANY}]*+>[^<{_ANY}]*+</(?P=element)>",
    "link": rf"<(?:[a-z]++://|[\w.+-]++@)[^\s<>{_ANY}]++>",
    "tag": rf"</?(?P<name>[A-Za-z][\w:.-]*+|\d++(?=/?>))"
    rf"(?:\s++[\w:@.-]++\s*+=\s*+(?:\"[^\"{_ANY}]*+\"|'[^'{_ANY}]*+'|[^\s<>{_ANY}]++)"
    rf"|\s++(?:checked|disabled|download|hidden|required|selected)\b)*+\s*+/?>"
    rf"|<!--[^<>{_ANY}]*+>",
    "entity": r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});",
    "positional": r"\{(?:[:!][^{}\s]{1,20})?\}"
    r"|(?<!\d)%[-+#0]?\d*+(?:\.\d++)?(?:hh?|ll?|z)?[sdifuxXeEgGcr@](?![A-Za-z_]*+%(?!\w))",
    "placeholder": rf"[$%#]?{_BRACES}"
    rf"|%(?:\({_NAME}\)|\d++\$)[-+#0]?\d*+(?:\.\d++)?l?[A-Za-z@]|%{_NAME}%|(?<!\d)%\d++|%%"
    rf"|{_START}\${_NAME}|\\[nrt]|(?<![^\s(]):[a-z_]{{2,}}+:?",
    "url": rf"{_START}(?:[A-Za-z][A-Za-z0-9+]{{1,15}}://|www\.|WWW\.|mailto:)(?=[\w/\[]){_TAIL}",
    "address": r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++"
    rf"|(?<![\w.-])(?:[A-Za-z0-9-]++\.)+(?:{_DOMAINS}|(?<=\w{{3}}\.)[a-z]{{2}}(?=/))\b(?::\d++)?(?:/{_TAIL})?"
    r"|(?<![\d.,])(?!\d+(?:\.\d{3}){3})\d{1,3}(?:\.\d{1,3}){3}(?::\d++)?(?![.,]?\d)",
    "path": rf"{_START}(?:[A-Za-z]:\\|\\\\(?=\w))"
    rf"(?:(?:[\w()]++ ){{1,3}}[\w()]++\\|[^\s\\{_ANY}]++\\)*"
    rf"{_TAIL}|(?<![^\s(>\"'“„={_ANY}])(?:~|\.\.?)?/(?=[A-Za-z_.]){_TAIL}"
    rf"|(?<![\w./\\-])(?:[\w.-]++[/\\])*+[\w-]++(?:\.[\w-]+)*?\.(?:{_EXTENSIONS})\b",
    "relative_path": r"(?<![\w./\\-])(?:[\w.-]++/)++[\w-]++\.[a-z]{1,4}\b"
    rf"|(?<=\]\()(?=\S){_TAIL}(?=[) ])",
    "identifier": rf"(?<![\w.])(?:{_NAME}\.)*+{_NAME}\(\)"
    r"|(?<!\w)_*+[A-Za-z][A-Za-z0-9]*+(?:_++[A-Za-z0-9]++)++_*+"
    rf"|(?<![^\s(>{_ANY}])(?:--[a-z][\w-]*+|[@#][A-Za-z]\w++)",
    "timestamp": r"(?<![\d:-])(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d++)?Z?",
}
_SPAN = regex.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _PATTERNS.items()))
_MAY_HAVE_SPAN = re.compile(r"[`<&{%$\\/@#_]|\.\w|\(\)|--|:\w")
_MARKER_ELEMENTS = {"br", "hr", "img", "input", "li", "p", "wbr"}


def mask_patterns(text: str, table: SpanTable) -> str:
    """Replaces each span in `text` with a reference. Tags are well nested afterwards."""
    if not _MAY_HAVE_SPAN.search(text):
        return text
    names: dict[str, str] = {}

    def mask_match(match: regex.Match) -> str:
        source = match[0]
        if match["tag"]:
            reference = table.add_span(Span(_classify_tag(source, match["name"]), source, source))
            names[reference] = (match["name"] or "").lower()
            return reference
        shown = html.unescape(source) if match["entity"] else source
        if shown in ("'", "’") and text[match.start() - 1 : match.start()].isalpha():
            return shown  # An apostrophe is a part of its word, which the translation replaces.
        is_shown = len(shown) <= MAX_SHOWN_CHARACTERS and shown.isprintable()
        surrogates = (Surrogate(shown, shown),) if is_shown else ()
        kind: Kind = "positional" if match["positional"] else "word"
        return table.add_span(Span(kind, source, source, surrogates))

    text = _SPAN.sub(mask_match, text)
    if names:
        _demote_unpaired_tags(text, table, names)
    return text


def _classify_tag(tag: str, name: str | None) -> Kind:
    if name is None or tag.endswith("/>"):
        return "marker"
    return "close" if tag.startswith("</") else "open"


def _demote_unpaired_tags(text: str, table: SpanTable, names: dict[str, str]) -> None:
    """`names` has the element of each tag found in the text. A document's own tags are paired."""
    stack: list[str] = []
    open_counts: dict[str | None, int] = {}

    def demote_tag(reference: str) -> None:
        span = table[reference]
        # An opening tag without a partner is mostly a variable, as in `Enter <name>`.
        is_variable = span.source.lower() == f"<{names[reference]}>" and span.kind == "open"
        is_word = is_variable and names[reference] not in _MARKER_ELEMENTS
        table.spans[reference] = span._replace(kind="word" if is_word else "marker")

    for reference in REFERENCE.findall(text):
        kind, name = table[reference].kind, names.get(reference)
        if kind == "open":
            stack.append(reference)
            open_counts[name] = open_counts.get(name, 0) + 1
        elif kind == "close":
            # A tag in the text never closes across a document's tag, whose name is None.
            while open_counts.get(name) and names.get(stack[-1]) not in (name, None):
                open_counts[names[stack[-1]]] -= 1
                demote_tag(stack.pop())
            if open_counts.get(name) and names.get(stack[-1]) == name:
                open_counts[name] -= 1
                stack.pop()
            else:
                demote_tag(reference)
    for reference in stack:
        demote_tag(reference)
