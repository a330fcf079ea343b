"""Distributes a translated sentence over the cues and lines that its source occupied."""

import re
from itertools import accumulate

from jaxformer.documents.flow import Token

# After a space, or between two Chinese or Japanese characters unless the second is punctuation.
_BREAK_OPPORTUNITY = re.compile(
    "(?<= )|(?<=[\u3001-\u30ff\u4e00-\u9fff])(?=[\u3041-\u30fa\u4e00-\u9fff])"
)


def split_into_cues(tokens: list[Token], weights: list[int]) -> list[list[Token]]:
    """Splits `tokens` at their breaks, or in proportion to `weights` if a cue would be empty."""
    cues: list[list[Token]] = [[]]
    for token in tokens:
        if token.kind == "break":
            cues.append([])
        else:
            cues[-1].append(token)
    if all(map(_has_word, cues)):
        return cues
    tokens = [Token("text", text=" ") if token.kind == "break" else token for token in tokens]
    cues = _distribute_words(_split_words(tokens, inside_pairs=False), weights)
    # With fewer words than cues, the last ones stay on the screen.
    remainder = [token for token in cues[-1] if token.kind == "text"]
    return cues + [remainder] * (len(weights) - len(cues))


def wrap_lines(tokens: list[Token], line_count: int) -> list[list[Token]]:
    """Splits `tokens` into at most `line_count` lines of similar length."""
    return _distribute_words(_split_words(tokens, inside_pairs=True), [1] * line_count)


def _has_word(tokens: list[Token]) -> bool:
    return any(character.isalnum() for token in tokens for character in token.text)


def _split_words(tokens: list[Token], inside_pairs: bool) -> list[list[Token]]:
    """Splits `tokens` at break opportunities, into groups that each have a letter or a digit."""
    words: list[list[Token]] = [[]]
    depth, has_word = 0, False
    for token in tokens:
        depth += (token.kind == "start") - (token.kind == "end")
        if token.kind != "text":
            words[-1].append(token)
            continue
        for index, text in enumerate(_BREAK_OPPORTUNITY.split(token.text)):
            if index and has_word and (inside_pairs or not depth):
                words.append([])
                has_word = False
            words[-1].append(Token("text", text=text))
            has_word = has_word or _has_word(words[-1][-1:])
    if len(words) > 1 and not has_word:
        words[-2:] = [words[-2] + words[-1]]
    return words


def _distribute_words(words: list[list[Token]], weights: list[int]) -> list[list[Token]]:
    weights = weights[: len(words)]
    offsets = [0, *accumulate(sum(len(token.text) for token in word) for word in words)]
    groups, start, total_weight = [], 0, sum(weights)
    for index, weight in enumerate(accumulate(weights), 1):
        ideal, end = offsets[-1] * weight / total_weight, start + 1
        last_end = len(words) - (len(weights) - index)
        while end < last_end and abs(offsets[end + 1] - ideal) <= abs(offsets[end] - ideal):
            end += 1
        groups.append([token for word in words[start:end] for token in word])
        start = end
    return groups
