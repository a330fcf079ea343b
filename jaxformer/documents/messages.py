"""The strings of a catalogue, which may contain HTML tags and entities as literal text."""

import re
from collections.abc import Callable

from jaxformer.documents.flow import Token, match_pairs, split_text

# `%<PRIu64>` is a format directive.
_MARKUP = re.compile(
    r"((?!<PRI)</?[A-Za-z0-9][\w:.-]*+(?:\s[^<>]*+)?/?>|&#?\w+;|[\x01-\x08\x0b-\x1f\x7f]+)"
)
_TAG = re.compile(r"<(/?)([\w:.-]+)")
_CODE = {"code", "kbd", "pre", "samp", "tt"}


def tokenize_message(text: str, decode: Callable[[str], str] = str) -> list[Token]:
    """Returns tokens whose `source` is a piece of `text`."""
    tokens: list[Token] = []
    for index, piece in enumerate(_MARKUP.split(text)):
        if not index % 2:
            tokens += split_text(piece, decode)
        elif not (tag := _TAG.match(piece)):
            tokens.append(Token("word" if piece[0] == "&" else "marker", piece))
        elif tag[2].lower() == "br":
            tokens.append(Token("break", piece))
        elif tag[2].lower() in ("div", "li", "ol", "p", "ul"):
            tokens.append(Token("boundary", piece))
        else:
            tokens.append(Token("end" if tag[1] else "start", piece, name=tag[2].lower()))
    partners, code_end = match_pairs(tokens), -1
    for index, token in enumerate(tokens):
        if token.kind == "start" and index not in partners:
            token.kind = "word"  # A placeholder, such as `<file>`.
        elif token.kind == "start" and token.name in _CODE:
            code_end = max(code_end, partners[index])
        token.protected = index <= code_end
    return tokens


def make_markup_escaper(tokens: list[Token]) -> Callable[[str], str]:
    """Returns a function that escapes translated text if the message of `tokens` is HTML."""
    if not any(isinstance(t.source, str) and t.source.startswith("</") for t in tokens):
        return str
    # A character that the source has unescaped is not syntax for the program that shows it.
    text = "".join(token.text for token in tokens)
    entities = {"&": "&amp;", "<": "&lt;"}
    table = {ord(key): entity for key, entity in entities.items() if key not in text}
    return lambda translation: translation.translate(table)
