"""Decides which lines and cues of a subtitle file form one sentence."""

import re
from dataclasses import dataclass

from jaxformer.documents.flow import Token, has_translatable_text, match_pairs

MAX_GAP_SECONDS = 2
MAX_CUES_PER_SEGMENT = 6

MARKUP = re.compile(r"(</?[A-Za-z][^<>]*>|<\d[\d:.]+>|\{\\[^{}]*\}|[♪♫]+)")
NEW_SPEAKER = re.compile(r"\s*(?:[-–—](?!\d)|>>|&gt;&gt;)+")
_VOICE = re.compile(r"<v[\s.][^<>]*>")
_SENTENCE_END = re.compile(
    r"(?:(?<!\bMr)(?<!\bMs)(?<!\bMrs)(?<!\bDr)\.|[!?…。！？؟।\])])[\"'”’»«“]?$"
)


@dataclass
class Utterance:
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


def _ends_sentence(text: str, following: str) -> bool:
    is_title = text.isupper() and not following.isupper() and len(text) > 2
    return is_title or (_SENTENCE_END.search(text) is not None and not following[:1].islower())


def continues_line(previous: str, line: str) -> bool:
    if re.search(r"[♪♫]\s*(<[^<>]*>\s*)*$", previous) or _VOICE.search(line):
        return False
    text, following = (MARKUP.sub("", item).strip() for item in (previous, line))
    return not (NEW_SPEAKER.match(following) or _ends_sentence(text, following))


def continues_sentence(group: list[Utterance], utterance: Utterance) -> bool:
    previous = group[-1]
    return (
        len(group) < MAX_CUES_PER_SEGMENT
        and previous.seconds != utterance.seconds
        and abs(utterance.seconds[0] - previous.seconds[1]) <= MAX_GAP_SECONDS
        and not _ends_sentence(previous.text, utterance.text)
        and not re.search("[♪♫]", previous.suffix + utterance.prefix)
        and not MARKUP.sub("", utterance.prefix).strip()
        and _VOICE.findall(utterance.prefix) in ([], _VOICE.findall(previous.prefix))
        and all(map(_is_movable, (previous.tokens, utterance.tokens)))
    )


def _is_movable(tokens: list[Token]) -> bool:
    """Returns whether `tokens` have text, and no markup that is valid only in their own cue."""
    tag_count = sum(token.kind in ("start", "end", "marker") for token in tokens)
    return tag_count == 2 * len(match_pairs(tokens)) and any(map(has_translatable_text, tokens))
