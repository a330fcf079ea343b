"""Writes tokens as inline Markdown in which translated text is never read as syntax.

Whether `*` is emphasis depends on the characters around it, which a translation changes. So each
style is tried in turn, until one renders like a style that is unambiguous but hard to read.
"""

import re
from collections.abc import Callable
from itertools import groupby
from typing import Literal

from jaxformer.documents.base import RenderContext, join_parts
from jaxformer.documents.flow import Token

EMPHASIS = {"markdown:em": "*", "markdown:strong": "**", "markdown:s": "~~"}

_Style = Literal["source", "asterisks", "html", "isolated"]
_WORD_JOINER = "&#8288;"
# An underscore inside a word and an ampersand that starts no entity are plain text.
_SYNTAX = r"[\\`*\[\]<~|]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|#(?=#*\s*$)"
_STRICT_SYNTAX = re.compile(rf"{_SYNTAX}|\$")
# GitHub links a bare URL, and would take a backslash as part of it.
_SYNTAX_OR_URL = re.compile(rf"(?P<url>(?:https?://|www\.)[^\s<>\\`*\[\]|]+)|{_SYNTAX}")
_BLOCK_START = re.compile(r"^\d{1,9}(?=[.)](?:\s|$))|^(?=[#>+=:-]|!!!)")


def escape_label(text: str) -> str:
    """Escapes `text` for the description of an image or the title of a link."""
    return re.sub(r'[\\`*_\[\]<~"&$]', r"\\\g<0>", text).replace("|", "&#124;")


def write_inline(
    tokens: list[Token],
    context: RenderContext,
    render_html: Callable[[str], str],
    starts_line: bool,
    is_cell: bool,
) -> str:
    """Returns the most readable Markdown for `tokens`. `render_html` is the Markdown parser."""
    pieces = _move_whitespace(tokens)
    isolated = _write_style(pieces, context, "isolated", starts_line, is_cell)
    expected = None
    for style in ("source", "asterisks", "html"):
        text = _write_style(pieces, context, style, starts_line, is_cell)
        if text == isolated:
            return text
        expected = expected or _normalize_html(render_html(isolated))
        if _normalize_html(render_html(text)) == expected:
            return text
    return isolated


def _normalize_html(html: str) -> str:
    return "".join(html.replace("\u2060", "").split())


def _move_whitespace(tokens: list[Token]) -> list[str | Token]:
    """Merges adjacent text, and moves whitespace out of emphasis, where Markdown forbids it."""
    pieces: list[str | Token] = []
    for token in tokens:
        if token.kind == "text":
            index = len(pieces)
            while index and _is_emphasis(pieces[index - 1], "start"):
                index -= 1
            text = token.text.lstrip()
            pieces[index:index] = filter(None, [token.text.removesuffix(text)])
            pieces += filter(None, [text])
        elif _is_emphasis(token, "end"):
            whitespace = ""
            while pieces and isinstance(last := pieces[-1], str) and last[-1].isspace():
                whitespace = last[len(last.rstrip()) :] + whitespace
                pieces[-1:] = filter(None, [last.rstrip()])
            pieces += filter(None, [token, whitespace])
        else:
            pieces.append(token)
    merged: list[str | Token] = []
    for is_text, group in groupby(pieces, lambda piece: isinstance(piece, str)):
        merged += ["".join(map(str, group))] if is_text else group
    return merged


def _is_emphasis(piece: str | Token, kind: str) -> bool:
    return isinstance(piece, Token) and piece.name in EMPHASIS and piece.kind == kind


def _write_style(
    pieces: list[str | Token],
    context: RenderContext,
    style: _Style,
    starts_line: bool,
    is_cell: bool,
) -> str:
    def escape(match: re.Match) -> str:
        is_literal = match.lastgroup == "url" or (is_cell and match[0] == "|")
        return match[0] if is_literal else f"\\{match[0]}"

    output = [""]
    for piece in pieces:
        if isinstance(piece, str):
            text = (_SYNTAX_OR_URL if style == "source" else _STRICT_SYNTAX).sub(escape, piece)
            if starts_line:
                text = _BLOCK_START.sub(r"\g<0>\\", text.lstrip(" "))
            elif output[-1].endswith("]") and text.startswith("("):
                text = f"\\{text}"
            output.append(text.replace("\xa0", "&nbsp;"))
            starts_line = False
            continue
        text = join_parts(piece.source, context)
        if piece.name in EMPHASIS and style == "asterisks":
            text = EMPHASIS[piece.name]
        elif piece.name in EMPHASIS and style != "source":
            text = f"<{'/' * (piece.kind == 'end')}{piece.name.removeprefix('markdown:')}>"
        if text.startswith("[") and output[-1].endswith("!"):
            output[-1] = output[-1][:-1] + "\\!"
        output.append(_WORD_JOINER + text + _WORD_JOINER if style == "isolated" else text)
        starts_line = piece.name == "markdown:br" and style != "isolated"
    text = "".join(output).strip(" ")
    # In a table, a backslash before the pipe that ends the cell would escape it.
    return text[:-2] + "&#92;" if is_cell and text.endswith("\\\\") else text
