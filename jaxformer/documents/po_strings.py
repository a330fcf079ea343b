"""One message of a gettext catalogue, whose format directives must stay valid."""

import re

from jaxformer.documents.base import RenderContext
from jaxformer.documents.flow import Flow, Token, split_whitespace
from jaxformer.documents.messages import make_markup_escaper, tokenize_message
from jaxformer.translation.markup import Segment

_PRINTF = r"%(?:\d+\$|\([^()]*\))?[-+#0']*[\d*]*(?:\.[\d*]+)?(?:hh|ll|[hlLjzt])?(?:<\w+>|[A-Za-z@])"
_BRACES = r"\{[^{}\s]*\}"
_WRAPPED_LINE = r"(?<=[\w,])\n(?=[a-zà-öø-ÿа-я])"
_UNNUMBERED = re.compile(r"%(?![\d]+\$|\()|\{(?=[}:!])")
_PRINTF_FLAGS = {f"{name}-format" for name in ("awk", "c", "java-printf", "objc", "perl", "php")}


class MessageString:
    """The translation of `text`, a message with the gettext `flags`."""

    def __init__(self, text: str, flags: set[str], segments: list[Segment]) -> None:
        self._can_number = bool(flags & _PRINTF_FLAGS)
        self._doubled = "%" * (self._can_number or "python-format" in flags)
        self._doubled += "{}" * ("python-brace-format" in flags)
        escapes = "".join(f"{re.escape(character * 2)}|" for character in self._doubled)
        pattern = re.compile(f"({escapes}{_PRINTF}|{_BRACES}|{_WRAPPED_LINE})")
        tokens: list[Token] = []
        self.directives: list[Token] = []
        for token in tokenize_message(text):
            if token.kind == "text" and not token.protected:
                tokens += self._split_directives(token.source, pattern)
            else:
                tokens.append(token)
        self._positional = [t for t in self.directives if _UNNUMBERED.match(t.source)]
        self._escape_markup = make_markup_escaper(tokens)
        self._flow = Flow(tokens, segments)

    def _split_directives(self, text: str, pattern: re.Pattern) -> list[Token]:
        tokens: list[Token] = []
        for index, piece in enumerate(pattern.split(text)):
            if not index % 2:
                tokens += (Token("text", source, source) for source in split_whitespace(piece))
            elif piece == "\n":
                tokens.append(Token("break", piece))
            elif piece in ("%%", "{{", "}}"):
                tokens.append(Token("text", piece, piece[0]))
            else:
                tokens.append(Token("word", piece))
                self.directives.append(tokens[-1])
        return tokens

    def render(self, context: RenderContext) -> str:
        tokens = self._flow.translate_tokens(context)
        positions = {token: index for index, token in enumerate(self._positional)}
        moved = [token for token in tokens if token in positions]
        directives = {}
        if moved != self._positional:
            # Arguments are consumed in order, so reordered directives need argument numbers.
            can_number = self._can_number and all(re.match(r"%[^*]*$", t.source) for t in moved)
            for token, original in zip(moved, self._positional, strict=True):
                numbered = f"%{positions[token] + 1}${token.source[1:]}"
                directives[token] = numbered if can_number else original.source
        return "".join(
            self._escape_text(token.text)
            if token.source is None
            else directives.get(token, token.source)
            for token in tokens
        )

    def _escape_text(self, text: str) -> str:
        for character in self._doubled:
            text = text.replace(character, character * 2)
        return self._escape_markup(text)
