"""Detects the output of a search that has looped, run away or stopped far too early."""

import re

_DENSE_CHARACTER = re.compile("[\u1200-\u139f\u3040-\u9fff\uac00-\ud7af]")
"""An Ethiopic, Japanese, Chinese or Korean character says about as much as 2.5 Latin ones."""
_MIN_LOOP_LENGTH = 12
_LOOP = re.compile(r"(.{1,60}?)\1{2,}", re.DOTALL)


def is_degenerate(source: str, translation: str) -> bool:
    """Returns whether `translation` is a loop, or has a length that no translation would have."""
    source_length, length = _measure_length(source), _measure_length(translation)
    if not any(map(str.isalnum, translation)):
        return True
    if not 0.55 * source_length - 8 <= length <= 1.7 * source_length + 20:
        return True
    return _has_loop(translation) and not _has_loop(source)


def _measure_length(text: str) -> float:
    return len(text) if text.isascii() else len(text) + 1.5 * len(_DENSE_CHARACTER.findall(text))


def _has_loop(text: str) -> bool:
    """Returns whether a phrase occurs three times in a row."""
    words = text.replace("-", " ").split()
    if len(words) - len(set(words)) < 2 and max(map(len, words), default=0) < 30:
        return False  # The pattern is slow, and most sentences end here.
    loops = (match[0] for match in _LOOP.finditer(f"{text} "))
    return any(len(loop) >= _MIN_LOOP_LENGTH and any(map(str.isalpha, loop)) for loop in loops)
