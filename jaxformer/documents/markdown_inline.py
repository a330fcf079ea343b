"""Reads the inline content of a Markdown block as tokens."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.common.utils import unescapeAll
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token as MarkdownToken
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from jaxformer.documents.base import Part, RenderContext
from jaxformer.documents.flow import Token, collapse_spaces, extract_value, split_text
from jaxformer.documents.html import make_html_flow
from jaxformer.documents.html_tokens import HtmlTokenizer
from jaxformer.documents.markdown_writer import EMPHASIS, escape_label, write_inline
from jaxformer.translation.markup import Segment

_Rule = Callable[[StateInline, bool], bool]
_RULES_WITH_SOURCE = {"autolink", "backticks", "escape", "footnote_ref", "image", "link"}


@cache
def get_parser(*, inline: bool = True) -> MarkdownIt:
    """Returns the shared parser, which parses only blocks unless `inline`."""
    parser = MarkdownIt("commonmark", {"inline_definitions": True, "maxNesting": 200})
    parser.enable(["table", "strikethrough"]).disable("text_join" if inline else "inline")
    parser.use(footnote_plugin, inline=False, move_to_end=False, always_match_refs=True)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    parser.renderer.rules["text_special"] = parser.renderer.rules["text"]  # type: ignore[attr-defined]
    ruler = parser.inline.ruler
    for name, rule in zip(ruler.get_active_rules(), ruler.getRules(""), strict=True):
        if name in _RULES_WITH_SOURCE or name == "math_inline":
            ruler.at(name, _record_source(rule, name))
    return parser


def _record_source(rule: _Rule, name: str) -> _Rule:
    """Wraps `rule` to store its source text, which markdown-it discards, in its last token."""

    def apply_rule(state: StateInline, silent: bool) -> bool:
        start, token_count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if len(state.tokens) > token_count:
            meta = state.tokens[-1].meta
            meta["source"] = state.src[start : state.pos]
            if name in ("link", "image"):
                bracket = start + (name == "image")
                end = state.md.helpers.parseLinkLabel(state, bracket, name == "link")
                meta["text"], meta["target"] = (
                    state.src[bracket + 1 : end],
                    state.src[end : state.pos],
                )
        return True

    return apply_rule


class InlineExtractor:
    """Extracts the segments of the inline content of one document."""

    def __init__(
        self, segments: list[Segment], html: HtmlTokenizer, references: dict[str, Any]
    ) -> None:
        self._segments, self._html, self._references = segments, html, references

    def extract_text(self, content: str, starts_line: bool, is_cell: bool = False) -> Part:
        """Returns a part that writes the translation of `content`.

        Args:
            content: The source of a paragraph, heading or table cell.
            starts_line: Whether the first characters could start another kind of block.
            is_cell: Whether the caller escapes pipes.
        """
        parser, first = get_parser(), len(self._segments)
        children = parser.parseInline(content, {"references": self._references})[0].children
        self._html.open_element("paragraph", {})
        flow = make_html_flow(list(self._convert_tokens(children or [])), self._segments)
        self._html.close_element("paragraph")
        indices = slice(first, len(self._segments))

        def render_html(text: str) -> str:
            render = parser.render if starts_line else parser.renderInline
            return render(text, {"references": self._references})

        def render(context: RenderContext) -> str:
            if context.translations[indices] == self._segments[indices]:
                return content
            tokens = flow.translate_tokens(context)
            return write_inline(tokens, context, render_html, starts_line, is_cell)

        return render

    def extract_title(self, source: str, title: str) -> list[Part]:
        """Returns the parts of `source`, which ends with the quoted `title` of a link."""
        end = len(source.rstrip())
        if title and not self._html.is_protected:
            opener = source[end - 1].replace(")", "(")
            start = source.rfind(opener, 0, end - 1)
            while start > 0 and source[start - 1] == "\\":
                start = source.rfind(opener, 0, start)
            if start >= 0 and unescapeAll(source[start + 1 : end - 1]) == title:
                part = self._extract_label(source[start:end], title, '"')
                return [source[:start], part, source[end:]]
        return [source]

    def _extract_label(self, source: str, text: str, quote: str = "") -> Part:
        tokens = split_text(text, collapse_spaces)
        return extract_value(
            source, tokens, self._segments, lambda label: quote + escape_label(label) + quote
        )

    def _extract_target(self, token: MarkdownToken, title: Any) -> list[Part]:
        target = token.meta["target"]
        if target in ("]", "][]"):  # The text is also the label, which must not be translated.
            return [f"][{token.meta['text']}]"]
        return [*self.extract_title(target[:-1], title), ")"] if target[1] == "(" else [target]

    def _convert_tokens(self, children: list[MarkdownToken]) -> Iterator[Token]:
        link = None
        for child in children:
            if child.type == "link_open":
                link = child
            if child.type == "html_inline":
                yield from self._html.tokenize(child.content)
            elif link and link.markup == "autolink":
                if child.type == "link_close":
                    link = None
                    yield Token("word", [child.meta["source"]])
            elif child.type == "text":
                for token in split_text(child.content, collapse_spaces):
                    token.source, token.protected = [token.source], self._html.is_protected
                    yield token
            else:
                token = self._convert_markup(child, link)
                token.protected = self._html.is_protected
                yield token

    def _convert_markup(self, child: MarkdownToken, link: MarkdownToken | None) -> Token:
        match child.type:
            case "softbreak" | "text_special":
                return Token("text", [], collapse_spaces(child.content or " "))
            case "hardbreak":
                return Token("break", ["\\\n" if child.meta else "  \n"], name="markdown:br")
            case "link_open":
                return Token("start", ["["], name="a")
            case "link_close":
                title = link.attrs.get("title") if link else ""
                return Token("end", self._extract_target(child, title), name="a")
            case "image" if not self._html.is_protected:
                text = get_parser().renderer.renderInlineAsText(_join_text(child), {}, {})  # type: ignore[attr-defined]
                label = self._extract_label(child.meta["text"], text)
                target = self._extract_target(child, child.attrs.get("title"))
                return Token("word", ["![", label, *target])
            case "footnote_ref":
                return Token("marker", [child.meta["source"]])
        if (name := f"markdown:{child.tag}") in EMPHASIS:
            return Token("start" if child.nesting > 0 else "end", [child.markup], name=name)
        return Token("word", [child.meta["source"]])


def _join_text(image: MarkdownToken) -> list[MarkdownToken]:
    """Returns the description of `image`, with escapes and code as ordinary text."""
    return [
        child.copy(type="text") if child.type in ("text_special", "code_inline") else child
        for child in image.children or []
    ]
