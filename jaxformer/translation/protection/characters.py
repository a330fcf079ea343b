"""Finds the words and symbols that a tokenizer would lose or rewrite."""

import string
import unicodedata
from functools import cached_property, lru_cache

import regex

from jaxformer.languages import list_letters
from jaxformer.tokenizer import Tokenizer
from jaxformer.tokenizer.table import PUNCTUATION_FALLBACKS
from jaxformer.translation.protection.spans import (
    REFERENCE,
    WORD_CHARACTER,
    Span,
    SpanTable,
    Surrogate,
)

_CACHE_SIZE = 2**16
# NFKC changes the meaning of these, as in 10⁶ to 106. Ligatures and full-width forms keep theirs.
_LOSSY_DECOMPOSITIONS = "<fraction>", "<super>", "<sub>", "<circle>", "<square>"
_MEANINGFUL_MARKS = "−′″‹›"  # These are kept, not replaced with ASCII.
_STROKED_LETTERS = str.maketrans("łŁøØđĐıħ", "lLoOdDih")
_EMOJI = regex.compile(r"(?![©®™])[\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3\ufe0f]")
_DIGITS = r"\d++(?:[.,]\d++)*+"
_UNIT = regex.compile(
    rf"(?P<number>[<>≤≥≈~±−\p{{Sc}}]*+{_DIGITS}[\p{{No}}⁻⁺\p{{Sc}}]*+(?![\p{{M}}]))"
    rf"|(?P<number>\p{{No}}++)|(?P<word>(?:(?!™){WORD_CHARACTER})++(?!\u20e3))|\X"
)


class CharacterFilter:
    """Knows which characters reach the model of `tokenizer` intact."""

    def __init__(self, tokenizer: Tokenizer, language: str) -> None:
        self._tokenizer, self._language = tokenizer, language
        self._is_lossy = lru_cache(_CACHE_SIZE)(self._test_character)
        self._safe_characters = {" "}
        """Spares most lines the call of `_is_lossy` for each character."""

    def can_encode(self, text: str) -> bool:
        return not any(map(self._is_lossy, set(text) - self._safe_characters))

    def mask_lossy_text(self, text: str, table: SpanTable) -> str:
        """Replaces each word, number or symbol that has a lossy character with a reference."""
        if self._safe_characters.issuperset(text) or self.can_encode(text):
            return text
        for character, replacement in PUNCTUATION_FALLBACKS.items():
            if (
                character in text
                and character not in _MEANINGFUL_MARKS
                and self._is_lossy(character)
            ):
                text = " ".join(text.replace(character, replacement).split())

        def mask_unit(match: regex.Match) -> str:
            unit = match[0]
            if self.can_encode(unit):
                return unit
            if REFERENCE.match(unit):  # A combining mark follows a span.
                return unit[0] + table.add_span(Span("symbol", unit[1:], unit[1:]))
            if not match["word"]:
                return table.add_span(Span("number" if match["number"] else "symbol", unit, unit))
            if self._alphabet.issuperset(unit.lower()) and self.can_encode(unit.lower()):
                return unit.lower()  # An ordinary word of the language, such as Ça.
            folded = remove_diacritics(unit)
            return table.add_span(Span("word", unit, unit, (Surrogate(folded, folded),)))

        return _UNIT.sub(mask_unit, text)

    @cached_property
    def _alphabet(self) -> set[str]:
        return set(string.ascii_lowercase).union(list_letters(self._language))

    def _test_character(self, character: str) -> bool:
        if REFERENCE.match(character):
            return False
        tokenizer = self._tokenizer
        variants = character, unicodedata.normalize("NFKC", character), "", " "
        ids, normalized, *dropped = tokenizer.encode_source([f"a{text}a" for text in variants])
        is_lossy = (
            _count_unknown_tokens(tokenizer, ids) > _count_unknown_tokens(tokenizer, dropped[0])
            or _EMOJI.match(character) is not None
            or (ids in dropped and character not in "\u200c\u200d")  # Joiners are spelling.
            or (
                ids == normalized
                and unicodedata.decomposition(character).startswith(_LOSSY_DECOMPOSITIONS)
            )
        )
        if not is_lossy and len(self._safe_characters) < _CACHE_SIZE:
            self._safe_characters.add(character)
        return is_lossy


def remove_diacritics(text: str) -> str:
    letters = unicodedata.normalize("NFD", text).translate(_STROKED_LETTERS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _count_unknown_tokens(tokenizer: Tokenizer, ids: list[int]) -> int:
    """Byte pieces count too: the model has hardly seen a character that needs them."""
    pieces = zip(ids, tokenizer.pieces(ids), strict=True)
    return sum(id_ == tokenizer.unk_id or piece.startswith("<0x") for id_, piece in pieces)
