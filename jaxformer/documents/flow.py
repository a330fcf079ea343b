"""Converts a format's tokens to segments, and translated segments back to tokens."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, Literal

from jaxformer.documents.base import Part, RenderContext
from jaxformer.translation.markup import Segment, Tag

_LETTER = re.compile(r"[^\W\d_]")
_WHITESPACE = re.compile(r"[ \t\r\n\f]+")
# No format can hold these: XML forbids most of them, and some parsers end a line at the others.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# Jinja, Liquid and Hugo expressions and statements, and heading attributes such as `{#id}`.
_TEMPLATE = re.compile(r"(\{\{[^{}]{1,300}\}\}\}?|\{%[^{}]{1,300}%\}|\{[#:][^{}]{1,300}\})")


@dataclass(eq=False, slots=True)
class Token:
    """A piece of text or markup.

    A `start` and the `end` of the same `name` enclose text. `word` and `marker` are as in `Tag`.
    A `break` is a line break inside a sentence, and a `boundary` ends a segment.
    """

    kind: Literal["text", "start", "end", "word", "marker", "break", "boundary"]
    source: Any = None
    """What the format needs to write the token. None for translated text, which it must escape."""
    text: str = ""
    name: str = ""
    protected: bool = False
    """Whether the token is part of code, or of another element that is not translated."""


class Flow:
    """A sequence of tokens. The constructor appends its translatable text to `segments`."""

    def __init__(self, tokens: Iterable[Token], segments: list[Segment]) -> None:
        self._pieces: list[list[Token] | _Run] = []
        for is_boundary, group in groupby(tokens, lambda token: token.kind == "boundary"):
            run = list(group)
            if is_boundary or not any(map(has_translatable_text, run)):
                self._pieces.append(run)
                continue
            items = _assign_tags(run)
            content = [index for index, item in enumerate(items) if _is_content(*item)]
            first, end = content[0], content[-1] + 1
            self._pieces += [
                [token for _, group in items[:first] for token in group],
                _Run(items[first:end], segments),
                [token for _, group in items[end:] for token in group],
            ]

    def is_changed(self, context: RenderContext) -> bool:
        return any(isinstance(piece, _Run) and piece.is_changed(context) for piece in self._pieces)

    def translate_tokens(self, context: RenderContext) -> list[Token]:
        """Returns the tokens with the translations. An unchanged segment keeps its own tokens."""
        return [
            token
            for piece in self._pieces
            for token in (piece.translate_tokens(context) if isinstance(piece, _Run) else piece)
        ]


_Item = tuple[str | Tag, list[Token]]


class _Run:
    """One segment, and the tokens that each of its tags stands for."""

    def __init__(self, items: list[_Item], segments: list[Segment]) -> None:
        self.tokens = [token for _, group in items for token in group]
        self.tags = {item: group for item, group in items if isinstance(item, Tag)}
        segment: Segment = []
        for item, group in items:
            segment += [" ", item] if group[0].kind == "break" else [item]
        self.index, self.segment = len(segments), _merge_text(segment)
        segments.append(list(self.segment))

    def is_changed(self, context: RenderContext) -> bool:
        translation = _merge_text(context.translations[self.index])
        # An empty translation would delete the text, and with it a list item or a cue.
        text = "".join(item for item in translation if isinstance(item, str))
        return translation != self.segment and bool(_CONTROL.sub("", text).strip())

    def translate_tokens(self, context: RenderContext) -> list[Token]:
        if not self.is_changed(context):
            return self.tokens
        translation = _merge_text(context.translations[self.index])
        if Counter(item for item in translation if isinstance(item, Tag)) != Counter([*self.tags]):
            raise ValueError(f"Translation {self.index} does not have the tags of its segment.")
        is_multiline = any(isinstance(item, str) and "\n" in item for item in self.segment)
        tokens: list[Token] = []
        for item in translation:
            if isinstance(item, Tag):
                tokens += self.tags[item]
            else:
                text = _CONTROL.sub(" ", item)
                tokens.append(Token("text", text=text if is_multiline else collapse_spaces(text)))
        for index, token in enumerate(tokens):
            if token.source is None:
                if index == 0 or tokens[index - 1].kind == "break":
                    token.text = token.text.lstrip(" \t\n")
                if index + 1 == len(tokens) or tokens[index + 1].kind == "break":
                    token.text = token.text.rstrip(" \t\n")
        return [token for token in tokens if token.source is not None or token.text]


def _assign_tags(tokens: list[Token]) -> list[_Item]:
    """Returns the text or the tag for each group of `tokens`. An unmatched tag is a marker."""
    partners = match_pairs(tokens)
    visible_counts = [0, *accumulate(t.kind in ("text", "word", "break") for t in tokens)]
    text_counts = [0, *accumulate(map(has_translatable_text, tokens))]
    items: list[_Item] = []
    closing_tags: dict[int, Tag] = {}
    index = 0
    while index < len(tokens):
        token, last, tag_id = tokens[index], index, len(items)
        item: str | Tag = Tag("marker", tag_id)
        if index in closing_tags:
            item = closing_tags[index]
        elif (end := partners.get(index)) is not None:
            if visible_counts[end] == visible_counts[index]:
                last = end
            elif token.protected and text_counts[end] == text_counts[index]:
                item, last = Tag("word", tag_id), end
            else:
                item, closing_tags[end] = Tag("open", tag_id), Tag("close", tag_id)
        elif token.kind == "word" or (token.protected and token.text.strip()):
            item = Tag("word", tag_id)
        elif token.kind == "text":
            item = token.text
        items.append((item, tokens[index : last + 1]))
        index = last + 1
    return items


def match_pairs(tokens: list[Token]) -> dict[int, int]:
    """Maps the index of each `start` to that of its `end`, so that the pairs are well nested."""
    partners: dict[int, int] = {}
    stack: list[int] = []
    open_counts: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.kind == "start":
            stack.append(index)
            open_counts[token.name] += 1
        elif token.kind == "end" and open_counts[token.name]:
            name = None
            while name != token.name:
                name = tokens[start := stack.pop()].name
                open_counts[name] -= 1
            partners[start] = index
    return partners


def _is_content(item: str | Tag, tokens: list[Token]) -> bool:
    return bool(item.strip()) if isinstance(item, str) else item.kind != "marker"


def _merge_text(segment: Segment) -> Segment:
    merged: Segment = []
    for is_text, group in groupby(filter(None, segment), lambda item: isinstance(item, str)):
        merged += ["".join(map(str, group))] if is_text else group
    return merged


def has_translatable_text(token: Token) -> bool:
    return not token.protected and _LETTER.search(token.text) is not None


def collapse_spaces(text: str) -> str:
    """Replaces each sequence of ASCII whitespace with a space. No-break spaces remain."""
    return _WHITESPACE.sub(" ", text)


def split_text(source: str, decode: Callable[[str], str] = str) -> Iterator[Token]:
    """Yields tokens for character data, with template syntax and outer whitespace separate."""
    for index, piece in enumerate(_TEMPLATE.split(source)):
        if index % 2:
            yield Token("word" if piece.startswith("{{") else "marker", piece)
        else:
            yield from (Token("text", text, decode(text)) for text in split_whitespace(piece))


def split_whitespace(text: str) -> list[str]:
    """Returns those of the leading whitespace, the content and the trailing whitespace it has."""
    start = len(text) - len(text.lstrip())
    end = start + len(text.strip())
    return [piece for piece in (text[:start], text[start:end], text[end:]) if piece]


def extract_value(
    source: str, tokens: Iterable[Token], segments: list[Segment], encode: Callable[[str], str]
) -> Part:
    """Returns a part that writes `source`, or `encode` of the translation of its `tokens`."""
    flow = Flow(tokens, segments)

    def render(context: RenderContext) -> str:
        if not flow.is_changed(context):
            return source
        return encode("".join(t.text or t.source for t in flow.translate_tokens(context)))

    return render
