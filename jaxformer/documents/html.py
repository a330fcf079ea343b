"""HTML pages and fragments. Only translated text and language declarations are rewritten."""

import codecs
import html
import re
from collections.abc import Iterable
from contextlib import suppress

from babel import Locale, UnknownLocaleError

from jaxformer.documents.base import Document, RenderContext, decode_text, join_parts
from jaxformer.documents.flow import Flow, Token, has_translatable_text, match_pairs
from jaxformer.documents.html_tokens import HtmlTokenizer
from jaxformer.errors import UserError
from jaxformer.translation.markup import Segment

_DECLARED_ENCODING = re.compile(
    rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE
)
_DIRECTION = re.compile(r"""(\sdir\s*=\s*["']?)(?:ltr|rtl)""", re.IGNORECASE)


class HtmlDocument(Document):
    def __init__(self, data: bytes, name: str, encoding: str | None) -> None:
        super().__init__(name)
        self._bom, text = decode_text(data, name, encoding or _get_declared_encoding(data))
        tokenizer = HtmlTokenizer(self.segments)
        tokens = list(tokenizer.tokenize(text))
        if line := tokenizer.unterminated_line:
            raise UserError(f"{name}, line {line:,}: a tag, comment or script is not terminated.")
        starts = {token.name: token for token in reversed(tokens) if token.kind == "boundary"}
        if root := starts.get("html"):
            parts = root.source
            root.source = [lambda context: _declare_language(join_parts(parts, context), context)]
        # A browser's default encoding is not UTF-8, unless the source already relied on that.
        is_utf8_expected = tokenizer.declares_charset or bool(self._bom)
        is_utf8_expected = is_utf8_expected or (not text.isascii() and text.encode() == data)
        self._head = None if is_utf8_expected else starts.get("head", root)
        self._flow = make_html_flow(tokens, self.segments)

    def _render(self, context: RenderContext) -> bytes:
        tokens = self._flow.translate_tokens(context)
        pieces = [write_html([token], context) for token in tokens]
        if self._head and not all(map(str.isascii, pieces)):
            pieces[tokens.index(self._head)] += '<meta charset="utf-8"/>'
        return (self._bom + "".join(pieces)).encode()


def write_html(tokens: Iterable[Token], context: RenderContext) -> str:
    return "".join(
        html.escape(token.text, quote=False).replace("\xa0", "&#160;")
        if token.source is None
        else join_parts(token.source, context)
        for token in tokens
    )


def make_html_flow(tokens: list[Token], segments: list[Segment]) -> Flow:
    """Returns the flow of `tokens`, also split at blank lines and between the items of a menu."""
    start, previous = 0, None
    for index, token in enumerate([*tokens, Token("boundary")]):
        if token.kind == "break" and previous and previous.kind in ("break", "boundary"):
            token.kind = "boundary"
        if token.kind == "boundary":
            _split_menu(tokens[start:index])
            start = index + 1
        if token.kind != "text" or token.text.strip():
            previous = token
    return Flow(tokens, segments)


def _split_menu(tokens: list[Token]) -> None:
    """Makes boundaries of links, buttons and custom elements, if no text lies between them."""
    partners, delimiters, index = match_pairs(tokens), [], 0
    while index < len(tokens):
        token = tokens[index]
        if index in partners and (token.name in ("a", "button", "label") or "-" in token.name):
            index = partners[index]
            delimiters += [token, tokens[index]]
        elif has_translatable_text(token):
            return
        index += 1
    for token in delimiters:
        token.kind = "boundary"


def _get_declared_encoding(data: bytes) -> str | None:
    if data.startswith(codecs.BOM_UTF8) or not (match := _DECLARED_ENCODING.search(data[:4096])):
        return None
    label = match[1].decode().lower()
    # The HTML standard reads these labels differently from Python.
    aliases = dict.fromkeys(("iso-8859-1", "latin1", "us-ascii", "ascii"), "cp1252")
    return (aliases | {"utf-16": "utf-8"}).get(label, label)


def _declare_language(start_tag: str, context: RenderContext) -> str:
    """Adds `lang` to the `<html>` tag if it is missing, and sets `dir` for the target script."""
    if not (language := context.target_language):
        return start_tag
    added = "" if re.search(r"\slang\s*=", start_tag, re.IGNORECASE) else f' lang="{language}"'
    with suppress(UnknownLocaleError, ValueError):
        direction = Locale.parse(language, sep="-").text_direction
        start_tag = _DIRECTION.sub(rf"\g<1>{direction}", start_tag)
        if direction == "rtl" and not re.search(r"\sdir\s*=", start_tag, re.IGNORECASE):
            added += ' dir="rtl"'
    return start_tag[: len("<html")] + added + start_tag[len("<html") :]
