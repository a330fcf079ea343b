"""CommonMark with GitHub's extensions. Translated text is spliced into the source."""

import re
from collections.abc import Iterator

from markdown_it.token import Token as MarkdownToken

from jaxformer.documents.base import (
    Document,
    Lines,
    Part,
    RenderContext,
    decode_text,
    join_parts,
    splice_parts,
)
from jaxformer.documents.front_matter import extract_front_matter
from jaxformer.documents.html import extract_html
from jaxformer.documents.html_tokens import HtmlTokenizer
from jaxformer.documents.markdown_inline import InlineExtractor, get_parser

# Syntax of extensions that CommonMark reads as text: task boxes, alerts, and lines that delimit
# admonitions or Liquid blocks.
_EXTENSION_SYNTAX = re.compile(
    r"(\A\[[ xX]\]\s+|\A\[!\w+\]\s*|\n?^[ \t]*(?::::.*|!!! .*|\{%.*%\})$\s*)", re.MULTILINE
)

_Replacement = tuple[int, int, Part]


class MarkdownDocument(Document):
    def __init__(self, data: bytes, name: str, encoding: str | None) -> None:
        super().__init__(name)
        bom, text = decode_text(data, name, encoding)
        front_matter, body = extract_front_matter(text, name, self.segments)
        self._lines, environment = Lines(body), {"references": {}}  # type: ignore[var-annotated]
        blocks = get_parser(inline=False).parse(body, environment)
        self._html = HtmlTokenizer(self.segments)
        self._inline = InlineExtractor(self.segments, self._html, environment["references"])
        self._parts = [bom, *front_matter, *splice_parts(body, self._extract_blocks(blocks))]

    def _render(self, context: RenderContext) -> bytes:
        return join_parts(self._parts, context).encode()

    def _extract_blocks(self, blocks: list[MarkdownToken]) -> Iterator[_Replacement]:
        column = 0
        for index, block in enumerate(blocks):
            if block.type == "tr_open":
                column = 0
            elif block.type == "definition" and block.map and not self._html.is_protected:
                line = block.map[1] - 1
                parts = self._inline.extract_title(self._lines.texts[line], block.meta["title"])
                yield self._lines.starts[line], self._lines.ends[line], _combine_parts(parts)
            elif not block.map or not block.content.strip():
                continue
            elif block.type == "html_block":
                content = block.content.strip(" \t\n")
                part = extract_html(self._html, content, self.segments)
                yield self._replace_lines(block.map[0], content, part)
            elif block.type == "inline" and blocks[index - 1].type in ("th_open", "td_open"):
                line, source = block.map[0], block.content.replace("|", "\\|")
                start = self._lines.texts[line].index(source, column)
                # Without a leading pipe, the first cell could start another kind of block.
                starts_line = column == 0 and "|" not in self._lines.texts[line][:start]
                column = start + len(source)
                part = _escape_pipes(self._inline.extract_text(block.content, starts_line, True))
                yield self._lines.starts[line] + start, self._lines.starts[line] + column, part
            elif block.type == "inline":
                starts_line = not blocks[index - 1].markup.startswith("#")
                parts = [
                    piece if position % 2 else self._inline.extract_text(piece, starts_line)
                    for position, piece in enumerate(_EXTENSION_SYNTAX.split(block.content))
                    if piece
                ]
                yield self._replace_lines(block.map[0], block.content, _combine_parts(parts))

    def _replace_lines(self, line: int, content: str, part: Part) -> _Replacement:
        """Locates `content`, which starts in `line` and lacks the prefixes of its containers."""
        lines, pieces = self._lines, [piece.lstrip(" \t") for piece in content.split("\n")]
        column, last_line = lines.texts[line].rindex(pieces[0]), line + len(pieces) - 1
        last_column = lines.texts[last_line].rindex(pieces[-1]) + len(pieces[-1])
        newline = lines.newline + re.sub(r"[^>\t]", " ", lines.texts[line][:column])
        if ">" not in newline and len(pieces) > 1:
            # `content` retains any indentation beyond that of its containers.
            second = content.split("\n", 2)[1]
            if second.strip() and lines.texts[line + 1].startswith(second):
                newline = lines.newline
        source_lines = lines.texts[line : last_line + 1]
        source_lines[-1] = source_lines[-1][:last_column]
        source = lines.newline.join(source_lines)[column:]

        def render(context: RenderContext) -> str:
            text = join_parts([part], context)
            return source if text == content else text.replace("\n", newline)

        return lines.starts[line] + column, lines.starts[last_line] + last_column, render


def _combine_parts(parts: list[Part]) -> Part:
    return lambda context: join_parts(parts, context)


def _escape_pipes(part: Part) -> Part:
    return lambda context: join_parts([part], context).replace("|", "\\|")
