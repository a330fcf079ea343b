"""Splits a line into sentences, and a sentence that is too long for the model into chunks."""

import re
from collections.abc import Callable
from itertools import accumulate

import regex

from jaxformer.languages import normalize_language
from jaxformer.translation.protection.spans import REFERENCE

_CLOSING_MARKS = "\"'”“’‘»«)\\]"
_SPACED_ENDS = ".!?…؟۔।॥։።။។"
_UNSPACED_ENDS = "。！？"
_SENTENCE_END = re.compile(
    f"[{_SPACED_ENDS}][{_CLOSING_MARKS}]* (?!»)|[{_UNSPACED_ENDS}][{_UNSPACED_ENDS}”’」』）]* ?"
)
_MISSING_SPACE = regex.compile(  # As in: It was late.We left.
    r"(?<=(?:(?:^| )\p{L}?|[.!?]\p{Lu})\p{Ll}{2,30}+)"
    r"[.!?](?=\p{Lu}\p{Ll}*+(?:[ ,'’]|[.!?](?!\p{Ll})))"
)
_INITIAL = regex.compile(r"(?<![\w'’°])\p{Lu}\. $")
_QUOTED_EXCLAMATION = re.compile(f"[!?][{_CLOSING_MARKS}]+ $")  # As in: "Stop!" John said.
_QUOTES_AND_BRACKETS = re.compile(f"[{_CLOSING_MARKS}„‚(\\[]")
_ORDINAL = re.compile(r"(?<![\d.,:])(?:\d{1,3}|\d\d?\.\d\d?)\. $")
_CONTEXT_CHARACTERS = 30  # On each side of a candidate sentence boundary.
_DOTTED_ORDINAL_LANGUAGES = {"cs", "da", "de", "et", "fi", "hr", "hu", "is", "lv", "nb", "nn", "no"}
_DOTTED_ORDINAL_LANGUAGES |= {"pl", "sk", "sl", "sr", "tr"}
_WORD_CHARACTER = re.compile(r"[^\W_]")
_LETTER = regex.compile(r"\p{L}")
_DOT_IN_WORD = re.compile(r"[.!?][^\W\d]")
# The split points of a sentence that is too long, in order of preference.
_SPLIT_PATTERNS = (
    re.compile(f"[{_SPACED_ENDS};:][{_CLOSING_MARKS}]* |[{_UNSPACED_ENDS}；]"),
    re.compile(r"[,–—] |[，、]"),
    re.compile(" "),
)


def has_words(text: str) -> bool:
    """Returns whether `text` has a letter or a digit."""
    return _WORD_CHARACTER.search(text) is not None


def has_letters(text: str) -> bool:
    return _LETTER.search(text) is not None


def split_sentences(line: str, language: str) -> list[str]:
    """Returns the sentences of a clean `line`. Only the spaces between them are dropped."""
    sentences, start = [], 0
    ends = [match.end() for match in _SENTENCE_END.finditer(line) if match.end() < len(line)]
    if _DOT_IN_WORD.search(line):
        ends = sorted({*ends, *(match.end() for match in _MISSING_SPACE.finditer(line))})
    is_lowercase = bool(ends) and line.islower()
    for end in ends:
        before = line[max(start, end - _CONTEXT_CHARACTERS) : end]
        after = line[end : end + _CONTEXT_CHARACTERS]
        if _is_boundary(before, after.capitalize() if is_lowercase else after, language):
            sentences.append(line[start:end].strip())
            start = end
    return [*sentences, line[start:]]


def split_to_fit(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """Bisects `sentence`, preferably at punctuation, until each chunk `fits` or is a character."""
    if len(sentence) <= 1 or fits(sentence):
        return [sentence]
    index = _find_split_index(sentence)
    halves = sentence[:index].strip(), sentence[index:].strip()
    return [chunk for half in halves for chunk in split_to_fit(half, fits)]


def get_separator(language: str) -> str:
    """Returns the string between two sentences in `language`."""
    return "" if normalize_language(language) in ("ja", "lzh", "wuu", "yue", "zh") else " "


def has_dotted_ordinals(language: str) -> bool:
    return normalize_language(language) in _DOTTED_ORDINAL_LANGUAGES


def _is_boundary(before: str, after: str, language: str) -> bool:
    """Returns False if in doubt: half a sentence translates worse than two sentences at once."""
    import sentencex

    language = normalize_language(language)
    is_ordinal = has_dotted_ordinals(language) and _ORDINAL.search(before)
    if is_ordinal or _INITIAL.search(before) or _QUOTED_EXCLAMATION.search(before):
        return False
    before, after = (REFERENCE.sub("Name", text) for text in (before, after))
    # sentencex never splits inside quotation marks, but a quotation may span a whole paragraph.
    before, after = (_QUOTES_AND_BRACKETS.sub("", text).strip() for text in (before, after))
    if not has_words(before) or not after or after[0].islower():
        return False
    ends = accumulate(map(len, sentencex.segment(language, f"{before} {after}")))
    return not {len(before), len(before) + 1}.isdisjoint(ends)


def _find_split_index(sentence: str) -> int:
    middle, margin = len(sentence) // 2, max(1, len(sentence) // 5)
    for pattern in _SPLIT_PATTERNS:
        matches = pattern.finditer(sentence, margin, len(sentence) - margin)
        if indices := [match.end() for match in matches]:
            return min(indices, key=lambda index: abs(index - middle))
    return next(m.end() for m in regex.finditer(r"\X", sentence[:-1]) if m.end() >= middle)
