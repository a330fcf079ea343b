"""SRT and WebVTT. Only the text of cues is rewritten."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from jaxformer.documents.base import (
    Document,
    Lines,
    RenderContext,
    decode_text,
    join_parts,
    splice_parts,
)
from jaxformer.documents.flow import (
    Flow,
    Token,
    collapse_spaces,
    has_translatable_text,
    match_pairs,
    split_whitespace,
)
from jaxformer.documents.subtitle_layout import split_into_cues, wrap_lines
from jaxformer.errors import UserError

MAX_GAP_SECONDS = 2
MAX_CUES_PER_SEGMENT = 6

_TIME = r"((?:\d{1,4}:)?\d{1,2}:\d{1,2})(?:[,.:](\d{1,3}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s|$)")
_MARKUP = re.compile(r"(</?[A-Za-z][^<>]*>|<\d[\d:.]+>|\{\\[^{}]*\}|[♪♫]+)")
_NEW_SPEAKER = re.compile(r"\s*(?:[-–—](?!\d)|>>|&gt;&gt;)+")
_VOICE = re.compile(r"<v[\s.][^<>]*>")
_SENTENCE_END = re.compile(
    r"(?:(?<!\bMr)(?<!\bMs)(?<!\bMrs)(?<!\bDr)\.|[!?…。！？؟।\])])[\"'”’»«“]?$"
)


@dataclass
class _Utterance:
    """Consecutive lines of a cue that one sentence spans."""

    lines: range
    seconds: tuple[float, float]
    prefix: str
    """Markup, dashes and notes, which keep their position, as does `suffix`."""
    tokens: list[Token]
    suffix: str

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)


class SrtDocument(Document):
    _EXAMPLE_TIMING = "00:00:01,000 --> 00:00:03,500"

    def __init__(self, data: bytes, name: str, encoding: str | None) -> None:
        super().__init__(name)
        self._bom, self._text = decode_text(data, name, encoding)
        self._lines = Lines(self._text)
        groups: list[list[_Utterance]] = []
        for utterance in self._read_utterances():
            if groups and _continues_sentence(groups[-1], utterance):
                groups[-1].append(utterance)
            else:
                groups.append([utterance])
        self._flows = []
        for group in groups:
            tokens = [token for item in group for token in (Token("break", ""), *item.tokens)]
            self._flows.append((group, Flow(tokens[1:], self.segments)))

    def _render(self, context: RenderContext) -> bytes:
        replacements = []
        for group, flow in self._flows:
            if not flow.is_changed(context):
                continue
            weights = [len(utterance.text) for utterance in group]
            pieces = split_into_cues(flow.translate_tokens(context), weights)
            for utterance, tokens in zip(group, pieces, strict=True):
                lines = map(self._write_tokens, wrap_lines(tokens, len(utterance.lines)))
                text = utterance.prefix + self._lines.newline.join(lines) + utterance.suffix
                start = self._lines.starts[utterance.lines[0]]
                end = self._lines.ends[utterance.lines[-1]]
                replacements.append((start, end, text.replace("-->", "→")))
        return (self._bom + join_parts(splice_parts(self._text, replacements), context)).encode()

    def _write_tokens(self, tokens: list[Token]) -> str:
        text = ""
        for token in tokens:
            text += token.text if token.kind == "text" else f"\0{token.source}\0"
        pieces = text.strip().split("\0")
        return "".join(s if index % 2 else self._escape(s) for index, s in enumerate(pieces))

    @staticmethod
    def _escape(text: str) -> str:
        # SRT has no escapes, so characters that would start markup become similar ones.
        return re.sub("<(?! )", "‹", text).replace("{\\", "{＼")

    @staticmethod
    def _unescape(text: str) -> str:
        return text

    def _is_metadata(self, index: int) -> bool:
        """Returns whether line `index`, which starts a block, starts one without a cue."""
        return False

    def _is_identifier(self, line: str) -> bool:
        return line.strip().lstrip("\ufeff").isdigit()

    def _read_utterances(self) -> Iterator[_Utterance]:
        texts, seconds, in_metadata = [*self._lines.texts, ""], None, False
        lines: list[int] = []
        for index, (line, next_line) in enumerate(pairwise([*texts, ""])):
            starts_block = index == 0 or not texts[index - 1].strip()
            timing = _TIMING.match(line)
            in_metadata = not timing and (self._is_metadata(index) if starts_block else in_metadata)
            is_identifier = _TIMING.match(next_line) and (starts_block or self._is_identifier(line))
            is_text = bool(line.strip()) and not (timing or in_metadata or is_identifier)
            if is_text and (
                seconds is None
                or re.match(r"\s*+\S*\d[:,.]\d\S*\s*-+ ?>", line)
                or (starts_block and line.strip().isdigit())
            ):
                raise UserError(
                    f"{self.name}, line {index + 1:,}: expected a cue with a timing such as "
                    f"{self._EXAMPLE_TIMING}."
                )
            if lines and seconds and not (is_text and _continues_line(texts[index - 1], line)):
                yield self._make_utterance(range(lines[0], index), seconds)
                lines = []
            if timing:
                seconds = _parse_time(*timing.group(1, 2)), _parse_time(*timing.group(3, 4))
            elif is_text:
                lines.append(index)

    def _make_utterance(self, lines: range, seconds: tuple[float, float]) -> _Utterance:
        tokens = list(self._tokenize(" ".join(self._lines.texts[index] for index in lines)))
        partners, first, last = match_pairs(tokens), 0, len(tokens) - 1
        paired = {*partners, *partners.values()}

        def is_decoration(index: int) -> bool:
            return index not in paired and not tokens[index].text.strip()

        while first <= last:
            if is_decoration(first):
                first += 1
            elif is_decoration(last):
                last -= 1
            elif partners.get(first) == last:
                first, last = first + 1, last - 1
            else:
                break
        prefix, suffix = (
            "".join(t.source for t in s) for s in (tokens[:first], tokens[last + 1 :])
        )
        return _Utterance(lines, seconds, prefix, tokens[first : last + 1], suffix)

    def _tokenize(self, text: str) -> Iterator[Token]:
        is_first = True
        for index, piece in enumerate(_MARKUP.split(text)):
            if index % 2:
                tag = re.match(r"<(/?)([A-Za-z]+)", piece)
                if tag:
                    yield Token("end" if tag[1] else "start", piece, name=tag[2].lower())
                else:
                    yield Token("marker" if piece[0] in "<{" else "word", piece)
                continue
            if is_first and (dash := _NEW_SPEAKER.match(piece)):
                yield Token("marker", dash[0])
                piece = piece[dash.end() :]
            is_first = is_first and not piece.strip()
            for source in split_whitespace(piece):
                yield Token("text", source, collapse_spaces(self._unescape(source)))


class VttDocument(SrtDocument):
    _EXAMPLE_TIMING = "00:00:01.000 --> 00:00:03.500"

    def _read_utterances(self) -> Iterator[_Utterance]:
        if not re.match(r"WEBVTT(\s|$)", self._text):
            raise UserError(f"{self.name}, line 1: a WebVTT file must start with WEBVTT.")
        return super()._read_utterances()

    def _render(self, context: RenderContext) -> bytes:
        data, language = super()._render(context), context.target_language.encode()
        header = rb"\A((?:[^\r\n]+\r?\n){1,20}?Language: *)[\w-]+"
        return re.sub(header, rb"\g<1>" + language, data) if language else data

    @staticmethod
    def _escape(text: str) -> str:
        return html.escape(text, quote=False)

    @staticmethod
    def _unescape(text: str) -> str:
        return html.unescape(text)

    def _is_metadata(self, index: int) -> bool:
        line = "".join(self._lines.texts[index : index + 1])
        return re.match(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)", line) is not None

    def _is_identifier(self, line: str) -> bool:
        return False


def _parse_time(clock: str, fraction: str | None) -> float:
    fields = enumerate(reversed(clock.split(":")))
    return sum(int(field) * 60**power for power, field in fields) + float(f"0.{fraction or 0}")


def _ends_sentence(text: str, following: str) -> bool:
    is_title = text.isupper() and not following.isupper() and len(text) > 2
    return is_title or (_SENTENCE_END.search(text) is not None and not following[:1].islower())


def _continues_line(previous: str, line: str) -> bool:
    if re.search(r"[♪♫]\s*(<[^<>]*>\s*)*$", previous) or _VOICE.search(line):
        return False
    text, following = (_MARKUP.sub("", item).strip() for item in (previous, line))
    return not (_NEW_SPEAKER.match(following) or _ends_sentence(text, following))


def _continues_sentence(group: list[_Utterance], utterance: _Utterance) -> bool:
    previous = group[-1]
    return (
        len(group) < MAX_CUES_PER_SEGMENT
        and previous.seconds != utterance.seconds
        and abs(utterance.seconds[0] - previous.seconds[1]) <= MAX_GAP_SECONDS
        and not _ends_sentence(previous.text, utterance.text)
        and not re.search("[♪♫]", previous.suffix + utterance.prefix)
        and not _MARKUP.sub("", utterance.prefix).strip()
        and _VOICE.findall(utterance.prefix) in ([], _VOICE.findall(previous.prefix))
        and all(map(_is_movable, (previous.tokens, utterance.tokens)))
    )


def _is_movable(tokens: list[Token]) -> bool:
    """Returns whether `tokens` have text, and no markup that is valid only in their own cue."""
    tag_count = sum(token.kind in ("start", "end", "marker") for token in tokens)
    return tag_count == 2 * len(match_pairs(tokens)) and any(map(has_translatable_text, tokens))
